"""What exists before the loop: how its values enter the arena, and who owns its slots.

Every read goes through the hooks of call following, so `jit` guards it as it would in Python.
"""

import ctypes
import sys
from functools import partial
from types import CellType, FrameType
from typing import Any

import numpy as np

from autodiff.compiler.loops.frontend import arrays
from autodiff.compiler.loops.frontend.context import Context, Outside
from autodiff.compiler.loops.frontend.values import KEYS, UNBOUND, Key, Made, View
from autodiff.compiler.loops.ir import Region, Slab, Unstageable
from autodiff.compiler.loops.numbers import Number, is_native, part_dtypes
from autodiff.follow import hooks
from autodiff.tape import Tensor, address, as_operand, concretise_shape, dtype_of, owner_of
from autodiff.tape.extend import node_of, raw_storage
from gradients.regions import is_compact


def imported_tensor(t: Context, given: Any) -> Any:
    """A Tensor, a Variable or an ndarray."""
    value = None if type(given) is np.ndarray and given.dtype.hasobject else as_operand(given)
    data = concretise_shape(value)
    if value is None or not is_native(np.asarray(data)):
        raise Unstageable(f"it uses an array of dtype {given.dtype}")
    if type(data) is np.ndarray:
        return _array(t, value, data, data.flags.writeable and type(given) in (Tensor, np.ndarray))
    if type(value) is not Tensor or node_of(value) is None:
        return data
    region, dtype = Region(), dtype_of(data)
    start = t.reserve(region, dtype.itemsize, dtype.itemsize)
    t.inputs.append((value, Slab(region, start, (), (), dtype, type(data))))
    addresses = [t.out.address(region, start + i * dtype.itemsize // 2) for i in range(2)]
    return Number(type(data), *map(t.out.load, addresses, part_dtypes(dtype)))


def _array(t: Context, value: Any, data: np.ndarray, writeable: bool) -> View:
    """All views of one block of memory share a buffer, so that each sees the writes to another."""
    if type(value) is Tensor:
        whole = value if raw_storage(value) is None else raw_storage(value).whole()
    else:
        whole = owner_of(value)
    memory = concretise_shape(whole)
    fits = type(memory) is np.ndarray and is_native(memory) and is_compact(memory)
    if fits and part_dtypes(memory.dtype)[0] == part_dtypes(data.dtype)[0] and data.size:
        key: Key = "array", address(memory), memory.nbytes
    else:  # a copy of this view has to serve
        t.exposed.append(value)
        key, whole, writeable = ("copy", id(data)), value, False
        memory = data = np.empty(data.shape, data.dtype)
    buffer = t.buffer(key)
    if buffer.slab is None:
        buffer.start = t.reserve(buffer.region, memory.nbytes + arrays.HEADER)
        buffer.size, buffer.count, buffer.source = memory.nbytes + arrays.HEADER, 1, whole
        buffer.slab = Slab(buffer.region, buffer.start, memory.shape, memory.strides, memory.dtype)
        t.inputs.append((whole, buffer.slab))
    offset = buffer.start + address(data) - address(memory)
    return View(
        frozenset([key]), buffer.region, offset, data.shape, data.strides, data.dtype, writeable
    )


# Owners of slots.


def _owner(t: Context, key: Key, holder: Any, read: Any, write: Any) -> Outside:
    owners = t.facts.owners
    if key not in owners:
        owners[key] = Outside(holder, partial(read, holder), partial(write, holder))
    return owners[key]


def attributes_of(t: Context, value: Any) -> Outside | Made:
    if type(value) is Made:
        return value
    return _owner(t, ("attributes", id(value)), value, read_attribute, _write_attribute)


def read_attribute(holder: Any, name: str) -> Any:
    return getattr(hooks.attributes(holder, name), name, UNBOUND)


def _write_attribute(holder: Any, name: str, value: Any) -> None:
    setattr(hooks.attributes(holder, name), name, value)


def items_of(t: Context, container: Any) -> Outside | Made:
    if type(container) is Made:
        return container
    return _owner(t, items_key(container), container, _read_item, _write_item)


def items_key(container: Any) -> Key:
    return container.key if type(container) is Made else ("items", id(container))


def _read_item(holder: Any, key: Any) -> Any:
    if key is KEYS:
        return len(holder) if type(holder) is list else tuple(holder)
    return holder[key]


def _write_item(holder: Any, key: Any, value: Any) -> None:
    hooks.items(holder)[key] = value


def contents_of(t: Context, cell: CellType) -> Outside:
    return _owner(t, ("cell", id(cell)), cell, _read_cell, _write_cell)


def _read_cell(cell: CellType, name: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _write_cell(cell: CellType, name: Any, value: Any) -> None:
    cell.cell_contents = value


def variables_of(t: Context, frame: FrameType) -> Outside:
    return _owner(t, "frame", frame, _read_variable, _write_variable)


def _read_variable(frame: FrameType, name: str) -> Any:
    return frame.f_locals.get(name, UNBOUND)


def _write_variable(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def is_variable_of(frame: FrameType, name: str, cell: CellType) -> bool:
    """Whether a closure's cell is that of this variable. Python shows it only through a write."""
    code, held = frame.f_code, _read_cell(cell, name)
    if name not in code.co_cellvars + code.co_freevars or held is not _read_variable(frame, name):
        return False
    try:
        cell.cell_contents = cell
        return _read_variable(frame, name) is cell
    finally:
        if held is UNBOUND:
            del cell.cell_contents
        else:
            cell.cell_contents = held
