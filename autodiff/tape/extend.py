"""The tape's interface for code that implements a recorder or a transform."""

from autodiff.tape.backward import backward
from autodiff.tape.context import Listener
from autodiff.tape.doubts import Doubt
from autodiff.tape.doubts.analysis import (
    Section,
    doubt_eraser,
    doubts_of,
    refusal_of,
    scale_of,
    unrecorded,
)
from autodiff.tape.forward import record, unpack
from autodiff.tape.forward_mode.batching import (
    ALONG_AXIS,
    STACKED,
    Ragged,
    batch_order,
    batched,
    batched_write,
    is_vectorised,
    moved,
    shape_of,
    spread,
    widened,
)
from autodiff.tape.forward_mode.streaming import Stream
from autodiff.tape.forward_mode.tangents import (
    JOINS,
    VIEWS,
    WRITES,
    is_entrywise,
    is_known,
)
from autodiff.tape.forward_mode.versions import Versions, in_order, written
from autodiff.tape.jacobians import (
    check_jacobian,
    dense_jacobian,
    has_known_rules,
    jacobian_dtype,
    products,
    spans,
)
from autodiff.tape.linearize import Linearization, Port, linearize, owned
from autodiff.tape.memory.tuning import capacity
from autodiff.tape.mutation.buffers import hand_down, scatter
from autodiff.tape.mutation.snapshots import Constants
from autodiff.tape.mutation.storage import is_stale, mark_stale, storage_of, version_of
from autodiff.tape.mutation.writing import rescue_saved_values, write
from autodiff.tape.node import Node
from autodiff.tape.pullback import Cotangents, fit, is_finite, saved_values
from autodiff.tape.recorder import Attrs, Recorder, Recorders, merge
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import check_differentiable, seed_for
from autodiff.tape.singular.activity import Activity
from autodiff.tape.slices import backward_slice, last_uses, schedule, watched_inputs
from autodiff.tape.tensor import node_of
from autodiff.tape.values.access import mark_of, raw_node, raw_storage, unmark
from autodiff.tape.values.linking import link_nodes
from autodiff.tape.variable import births
