"""The tape engine. Its core is six files, which `x * y` takes forward and backward:

1. `node`: a value as recorders know it.
2. `tensor`: a value as user code holds it.
3. `forward`: run an operation, and tell its recorders.
4. `recording`: what a tape keeps of it.
5. `pullback`: the backward step of one operation.
6. `backward`: the loop over all operations.

Around the core:

- `gradient_tape` and `variable` are its public face. `linearize` has a call's derivatives.
- `forward_mode/` pushes tangents through a recording, and `jacobians` takes many at once.
- `recorder` and `protocols` say what it asks of higher rooms, and `context` holds those at work.
- `values/` converts between Tensors and plain values, and `mutation/` adds views and writes.
- `singular/` settles 0 * inf and kinks, and `doubts/` notices dependence through a test.
- `memory/` frees values early.
- `walker`, `pytrees`, `parameters` and `arguments` say what objects hold.
- `fast_paths` is for speed alone.

Other rooms import the names below, to compute with Tensors, and those of `extend`, to write a
recorder or a transform. Of the modules they use only `context`, `protocols`, `fast_paths`,
`walker`, `pytrees`, `parameters` and `arguments`.
"""

from autodiff.tape.doubts.analysis import (
    doubt_special_case,
    fingerprinted,
    note_equality,
    note_extreme,
    note_rounding,
    note_search,
    raise_doubt,
)
from autodiff.tape.forward import apply
from autodiff.tape.gradient_tape import GradientTape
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
    PRIVATE_NAMES,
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
from autodiff.tape.values.rows import LONG_LIST, kinds_in, listed, stacked
from autodiff.tape.values.text import MANY_DIGITS, note_integer, note_text
from autodiff.tape.variable import Variable

methods.attach()
