"""The header of a safetensors file, and what our format adds to it.

The safetensors package opens only local files, and gives NumPy no bfloat16, so reading is ours.
A file is eight bytes that hold the header's length, the header in JSON, and the tensors' bytes.
"""

import json
import os
import re
import zlib
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gradients.errors import AutodiffError, refusal

FORMAT_VERSION = 1
VERSION_KEY, TREE_KEY, DTYPES_KEY = "autodiff.version", "autodiff.tree", "autodiff.dtypes"
TENSOR_SUMS_KEY, HEADER_SUM_KEY = "autodiff.tensor_checksums", "autodiff.header_checksum"

_LONGEST_HEADER = 100_000_000  # the limit of safetensors itself
_STORED_AS = {
    "BOOL": "?",
    "BF16": "<u2",
    "C64": "<c8",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
}
_CODE_OF = {np.dtype(dtype): code for code, dtype in _STORED_AS.items() if code != "BF16"}


class Entry(NamedTuple):
    """One tensor: the name of its type in the file, what it is read as, and its bytes."""

    code: str
    dtype: np.dtype | None  # None if NumPy has nothing like it
    shape: tuple[int, ...]
    start: int
    stop: int
    checksum: str | None  # None in a file that has none

    def decode(self, raw: np.ndarray) -> np.ndarray:
        assert self.dtype is not None
        if self.code == "BF16":  # the upper half of a float32
            return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(self.shape)
        values = raw.view(self.dtype.newbyteorder("<"))
        return values.astype(self.dtype, copy=False).reshape(self.shape)


def encode(arrays: dict[str, np.ndarray], tree: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors and the metadata to hand to safetensors."""
    tensors, dtypes = {}, {}
    for name, array in arrays.items():
        # safetensors writes an array's memory as it lies, whatever the strides.
        stored = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        if array.dtype.kind == "c":
            stored = stored.reshape(-1).view(stored.real.dtype).reshape(*array.shape, 2)
        if stored.dtype != array.dtype:
            dtypes[name] = array.dtype.str
        tensors[name] = stored
    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        TREE_KEY: _compact(tree),
        DTYPES_KEY: _compact(dtypes),
        TENSOR_SUMS_KEY: _compact({name: checksum(x.reshape(-1)) for name, x in tensors.items()}),
    }
    layout = {name: [_CODE_OF[x.dtype], x.shape] for name, x in tensors.items()}
    return tensors, metadata | {HEADER_SUM_KEY: _header_checksum(layout, metadata)}


def checksum(data: Any) -> str:
    return f"{zlib.crc32(data):08x}"


def _header_checksum(layout: dict[str, Any], metadata: dict[str, str]) -> str:
    """Of what the header says, whatever its order. A tensor's own checksum covers its offsets."""
    strings = [metadata.get(key) for key in (VERSION_KEY, TREE_KEY, DTYPES_KEY, TENSOR_SUMS_KEY)]
    return checksum(_compact([sorted(layout.items()), *strings]).encode())


def _tensor_checksums(header: dict[str, Any], metadata: dict[str, str], path: str) -> Any:
    """By name, once the header has passed its own. Damage to one key leaves the other."""
    if TENSOR_SUMS_KEY not in metadata and HEADER_SUM_KEY not in metadata:
        return {}
    layout = {name: [fields["dtype"], fields["shape"]] for name, fields in header.items()}
    if _header_checksum(layout, metadata) != metadata.get(HEADER_SUM_KEY):
        raise damaged(path, "its header does not match its checksum")
    return json.loads(metadata[TENSOR_SUMS_KEY])


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def fingerprint(file: BinaryIO) -> tuple[int, bytes]:
    """The size and the header. Since that holds checksums, it changes with any tensor."""
    length = int.from_bytes(file.read(8), "little")
    header = file.read(length if length <= _LONGEST_HEADER else 0)
    return file.seek(0, os.SEEK_END), header


def read_header(file: BinaryIO, path: str) -> tuple[dict[str, Entry], Any]:
    """The file's tensors by name, and the description of its pytree if it has one."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    opening = file.read(9)
    length = int.from_bytes(opening[:8], "little")
    if size < 9:
        raise cut_short(path, size, 9)
    if opening[8:] != b"{" or not 2 <= length <= _LONGEST_HEADER:
        raise refusal(
            f"{path} is not a safetensors file: it starts with {opening!r}.",
            "Check the path. A file from np.savez, pickle or torch.save needs its own loader.",
        )
    if size < 8 + length:
        raise cut_short(path, size, 8 + length)
    file.seek(8)
    text = file.read(length)
    try:
        header = json.loads(text)
        metadata = header.pop("__metadata__", None) or {}
        _check_version(int(metadata.get(VERSION_KEY, FORMAT_VERSION)), path)
        sums = _tensor_checksums(header, metadata, path)
        dtypes = json.loads(metadata.get(DTYPES_KEY, "{}"))
        entries = {
            name: _entry(name, fields, dtypes.get(name), sums.get(name), 8 + length)
            for name, fields in header.items()
        }
        end = _end_of(entries, 8 + length)
        tree = json.loads(metadata.get(TREE_KEY, "null"))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, f"its header makes no sense ({error!r})") from error
    if size < end:
        raise cut_short(path, size, end)
    if size > end:
        raise damaged(path, f"it has {size - end} bytes after its last tensor")
    return entries, tree


def _check_version(version: int, path: str) -> None:
    if version > FORMAT_VERSION:
        raise refusal(
            f"{path} has format version {version}, which is newer than this release reads "
            f"(up to {FORMAT_VERSION}).",
            "Upgrade with: pip install --upgrade autodiff-tape",
        )


def _entry(
    name: str, fields: dict[str, Any], original: str | None, crc: str | None, data_start: int
) -> Entry:
    code, shape, (start, stop) = fields["dtype"], tuple(fields["shape"]), fields["data_offsets"]
    if not all(type(n) is int and n >= 0 for n in (*shape, start, stop, stop - start)):
        raise ValueError(f"{name} has the shape {shape} at bytes {start} to {stop}")
    dtype = None
    if code in _STORED_AS:
        dtype = np.dtype(_STORED_AS[code]) if original is None else _original_dtype(original, code)
        if original and dtype.kind == "c":
            shape = shape[:-1]
        if prod(shape) * dtype.itemsize != stop - start:
            raise ValueError(f"{name}, {dtype} of shape {shape}, has {stop - start} bytes")
        if code == "BF16":
            dtype = np.dtype(np.float32)
    return Entry(code, dtype, shape, data_start + start, data_start + stop, crc)


def _original_dtype(text: str, code: str) -> np.dtype:
    """The complex or big-endian dtype of a tensor that is stored as `code`."""
    if re.fullmatch(r"[<>][iufc]\d\d?", text):  # np.dtype would parse much else
        dtype = np.dtype(text)
        if np.empty(0, dtype).real.dtype.newbyteorder("<") == _STORED_AS[code]:
            return dtype
    raise ValueError(f"{text!r} is not a dtype that is stored as {code}")


def _end_of(entries: dict[str, Entry], position: int) -> int:
    for start, stop in sorted((entry.start, entry.stop) for entry in entries.values()):
        if start != position:
            raise ValueError("its tensors overlap or leave a gap")
        position = stop
    return position


def cut_short(path: str, size: int, needed: int) -> AutodiffError:
    return refusal(
        f"{path} is cut short (truncated): it has {size} bytes, and needs at least {needed}.",
        "Copy or download it again, or use an earlier checkpoint.",
    )


def damaged(path: str, why: str) -> AutodiffError:
    return refusal(
        f"{path} is damaged: {why}.", "Copy or download it again, or use an earlier checkpoint."
    )
