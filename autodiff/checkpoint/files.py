"""Paths and URLs: opening a file, and replacing one so that no half of it is ever seen."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from autodiff.extras import require
from gradients.errors import refusal

Location = str | os.PathLike[str]


@contextmanager
def reading(path: Location) -> Iterator[BinaryIO]:
    """The open file. Its file system lives as long, since an archive's closes when collected."""
    filesystem, name = _locate(path)
    with filesystem.open(name, "rb") as file:
        yield file


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """A local file to fill. If the block ends well, it takes the place of `path`."""
    filesystem, name = _locate(path)
    local = require("fsspec.implementations.local", "checkpoint").LocalFileSystem
    if not isinstance(filesystem, local):
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "draft")
            yield draft
            filesystem.put_file(str(draft), name)
        return

    target = Path(name).resolve()  # a link goes on pointing at the checkpoint
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".checkpoint-", dir=target.parent) as folder:
        draft, new_file = Path(folder, "draft"), Path(folder, "new")
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        new_file.touch()  # has the permissions that the umask gives; safetensors ignores it
        shutil.copymode(target if target.exists() else new_file, draft)
        os.replace(draft, target)


def _locate(path: Location) -> tuple[Any, str]:
    fsspec = require("fsspec", "checkpoint")
    if not isinstance(path, str | os.PathLike):
        raise refusal(
            f"A checkpoint's place is a path or a URL, not a {type(path).__name__}.",
            "Pass the path first: ad.checkpoint.save(path, tree).",
            also=TypeError,
        )
    name = os.fspath(path)
    if "://" in name:
        return fsspec.url_to_fs(name)
    # fsspec would read "::" in a plain file name as a chain of URLs, and "file:" as a protocol.
    return fsspec.filesystem("file"), str(Path(name).expanduser().absolute())
