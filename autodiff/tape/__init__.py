"""The tape engine. Read it in this order:

`node` (a value as tapes know it), `tensor` (a value as user code holds it), `forward` (running
and recording an operation), `recording` (what a GradientTape keeps), `backward` (the walk), and
`gradient_tape` (the public face). `indexing` and `adoption` add mutation; `variable` adds state.
`walker` says what the user's objects hold. `ties` and `doubts` notice dependence through a test.
`fast_paths` and `elementwise` are fast paths through the two passes, for speed. The
busiest modules import `ndarray` by name, since Python cannot cache a lookup in `np`.
"""

from autodiff.tape.doubts.analysis import (
    doubt_special_case,
    fingerprinted,
    note_equality,
    note_extreme,
    raise_doubt,
)
from autodiff.tape.forward import apply, as_entry, as_operand, lift_numbers
from autodiff.tape.gradient_tape import GradientTape
from autodiff.tape.linking import detached, duplicate, link
from autodiff.tape.memory import is_unshared
from autodiff.tape.mutation.indexing import accumulate, assign, is_same_view, read, view_as
from autodiff.tape.mutation.layouts import laid_out_like
from autodiff.tape.mutation.ownership import borrow, lift, owner_of, take_ownership, unlift
from autodiff.tape.node import PYTHON_DTYPES
from autodiff.tape.recording import same_bytes, snapshot
from autodiff.tape.singular.sensitivity import varies
from autodiff.tape.tensor import (
    MANY_DIGITS,
    Tensor,
    address,
    alias,
    concretise,
    concretise_or_refuse,
    concretise_shape,
    concretise_unguarded,
    count_along,
    dtype_of,
    is_tracked,
    is_watched,
    kind_of,
    note_integer,
    note_text,
    raw_value,
    rebind,
    wrap,
)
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
