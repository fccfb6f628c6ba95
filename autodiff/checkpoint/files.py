"""Paths and URLs: opening a file, and replacing one so that no half of it is ever seen."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from autodiff.checkpoint.header import fingerprint
from autodiff.extras import require
from gradients.errors import refusal

Location = str | os.PathLike[str]
_CACHES = "fsspec.implementations.cached"  # imported once a URL has named a cache


@contextmanager
def reading(path: Location) -> Iterator[BinaryIO]:
    """The open file. Its file system lives as long, since an archive's closes when collected."""
    filesystem, name = _locate(path)
    caches, store = _layers(filesystem)
    # A cache of blocks would mix those of two checkpoints, and cannot be made to forget them.
    if caches and (not all(map(_keeps_whole_files, caches)) or _is_stale(filesystem, store, name)):
        _evict(caches, name)
        filesystem = store
    with filesystem.open(name, "rb") as file:
        yield file


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """A local file to fill. If the block ends well, it takes the place of `path`."""
    filesystem, name = _locate(path)
    caches, store = _layers(filesystem)
    with _replacing(store, name) as draft:
        yield draft
    _evict(caches, name)


@contextmanager
def _replacing(filesystem: Any, name: str) -> Iterator[Path]:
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


def _layers(filesystem: Any) -> tuple[list[Any], Any]:
    """The caches of a URL such as `simplecache::s3://...`, and the store behind them."""
    caches = []
    cached = sys.modules.get(_CACHES)
    while cached and isinstance(filesystem, cached.CachingFileSystem):
        if filesystem.compression:  # then it is more than a cache
            break
        caches.append(filesystem)
        filesystem = filesystem.fs
    return caches, filesystem


def _is_stale(cache: Any, store: Any, name: str) -> bool:
    """fsspec keeps a cached copy whatever is written to the store, even through the cache."""
    try:
        with store.open(name, "rb", block_size=2**16) as file:
            current = fingerprint(file)
    except OSError:  # out of reach, which is one reason to have a cache
        return False
    with cache.open(name, "rb") as file:
        return fingerprint(file) != current


def _keeps_whole_files(cache: Any) -> bool:
    return isinstance(cache, sys.modules[_CACHES].WholeFileCacheFileSystem)


def _evict(caches: list[Any], name: str) -> None:
    """`pop_from_cache` would miss the files of a simplecache."""
    for cache in filter(_keeps_whole_files, caches):
        with suppress(OSError):
            Path(cache.storage[-1], cache.hash_name(name)).unlink()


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
