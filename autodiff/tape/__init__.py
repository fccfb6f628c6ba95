"""The tape engine. Its core is six files, which `x * y` takes forward and backward:

1. `node`: a value as recorders know it.
2. `tensor`: a value as user code holds it.
3. `forward`: run an operation, and tell its recorders.
4. `recording`: what a tape keeps of it.
5. `pullback`: the backward step of one operation.
6. `backward`: the loop over all operations.

Around the core:

- `gradient_tape` and `variable` are its public face.
- `recorder` and `protocols` say what it asks of higher rooms, and `context` holds those at work.
- `values/` converts between Tensors and plain values, and `mutation/` adds views and writes.
- `singular/` settles 0 * inf and kinks, and `doubts/` notices dependence through a test.
- `memory/` frees values early. `walker` and `pytrees` say what the user's objects hold.
- `fast_paths` is for speed alone.

Other rooms import the names below, to compute with Tensors, and those of `extend`, to write a
recorder or a transform. Of the modules they use only `context`, `protocols`, `fast_paths`, `walker`
and `pytrees`. The busiest modules import `ndarray` by name: Python cannot cache a lookup in `np`.
"""

from autodiff.tape.arguments import lift_numbers
from autodiff.tape.doubts.analysis import (
    doubt_special_case,
    fingerprinted,
    note_equality,
    note_extreme,
    raise_doubt,
)
from autodiff.tape.forward import apply
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.memory.tuning import is_unshared
from autodiff.tape.mutation.indexing import accumulate, assign, is_same_view, read, view_as
from autodiff.tape.mutation.layouts import laid_out_like
from autodiff.tape.mutation.ownership import borrow, lift, owner_of, take_ownership, unlift
from autodiff.tape.mutation.snapshots import address, same_bytes, snapshot
from autodiff.tape.mutation.storage import alias, rebind
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.singular.sensitivity import varies
from autodiff.tape.tensor import Tensor, concretise, is_watched, wrap
from autodiff.tape.values import methods
from autodiff.tape.values.access import (
    concretise_or_refuse,
    concretise_shape,
    concretise_unguarded,
    count_along,
    dtype_of,
    is_tracked,
    kind_of,
    raw_value,
)
from autodiff.tape.values.linking import detached, duplicate, link
from autodiff.tape.values.operands import as_entry, as_operand
from autodiff.tape.values.text import MANY_DIGITS, note_integer, note_text
from autodiff.tape.variable import Variable

__all__ = [
    "MANY_DIGITS",
    "PYTHON_DTYPES",
    "GradientTape",
    "Tensor",
    "Variable",
    "accumulate",
    "address",
    "alias",
    "apply",
    "as_entry",
    "as_operand",
    "assign",
    "borrow",
    "concretise",
    "concretise_or_refuse",
    "concretise_shape",
    "concretise_unguarded",
    "count_along",
    "detached",
    "doubt_special_case",
    "dtype_of",
    "duplicate",
    "fingerprinted",
    "is_same_view",
    "is_tracked",
    "is_unshared",
    "is_watched",
    "kind_of",
    "laid_out_like",
    "lift",
    "lift_numbers",
    "link",
    "note_equality",
    "note_extreme",
    "note_integer",
    "note_text",
    "owner_of",
    "raise_doubt",
    "raw_value",
    "read",
    "rebind",
    "same_bytes",
    "snapshot",
    "take_ownership",
    "unlift",
    "varies",
    "view_as",
    "wrap",
]

methods.attach()
