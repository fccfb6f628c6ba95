"""CheckpointReader: single tensors from any safetensors file."""

import difflib
import os
import threading
import weakref
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from autodiff.checkpoint.files import Location, reading
from autodiff.checkpoint.header import checksum, cut_short, damaged, read_header
from gradients.errors import refusal


class CheckpointReader:
    """Looks into a safetensors file, ours or anyone's, and reads only the tensors asked for.

    The file stays open until `close`, the end of a `with` block, or the end of the reader. So a
    save to the same local path meanwhile does not change what the reader sees.

    Examples:
        >>> ad.checkpoint.save("memory://net.safetensors", dict(layers=[{"w": np.eye(2)}], step=7))
        >>> with ad.checkpoint.CheckpointReader("memory://net.safetensors") as reader:
        ...     print(reader.shapes(), reader.get_tensor("step"))
        {'layers.0.w': (2, 2), 'step': ()} 7
    """

    def __init__(self, path: Location) -> None:
        with ExitStack() as opened:
            self._file = opened.enter_context(reading(path))
            self._path = os.fspath(path)
            self._entries, self._tree = read_header(self._file, self._path)
            self._close = weakref.finalize(self, opened.pop_all().close)
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        """The names of the tensors, sorted."""
        return sorted(self._entries)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor, by name."""
        return {name: self._entries[name].shape for name in self.names()}

    def dtypes(self) -> dict[str, Any]:
        """The dtype that `get_tensor` gives for each name: float32 where the file has bfloat16.

        A type that cannot be read is given as the file names it, such as "F8_E4M3".
        """
        entries = sorted(self._entries.items())
        return {name: e.code if e.dtype is None else e.dtype for name, e in entries}

    def has_tensor(self, name: str) -> bool:
        """Whether the file holds a tensor of this name."""
        return name in self._entries

    def get_tensor(self, name: str) -> np.ndarray:
        """Read one tensor into a new array. It is refused if it does not match its checksum."""
        if name not in self._entries:
            near = difflib.get_close_matches(str(name), self._entries)
            raise refusal(
                f"{self._path} has no tensor named {name!r}.",
                f"The nearest names are {near}." if near else "names() lists those that it has.",
                also=KeyError,
            )
        entry = self._entries[name]
        if entry.dtype is None:
            raise refusal(
                f"{name!r} in {self._path} has the type {entry.code}, which NumPy lacks.",
                "Convert it to float16, bfloat16 or float32 with the program that wrote it.",
            )
        raw = np.empty(entry.stop - entry.start, np.uint8)
        with self._lock:
            self._file.seek(entry.start)
            count = self._file.readinto(raw.data)  # type: ignore[attr-defined]
        if count != raw.size:
            raise cut_short(self._path, entry.start + count, entry.stop)
        if entry.checksum is not None and checksum(raw) != entry.checksum:
            raise damaged(self._path, f"the tensor {name!r} does not match its checksum")
        return entry.decode(raw)

    def close(self) -> None:
        """Close the file."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
