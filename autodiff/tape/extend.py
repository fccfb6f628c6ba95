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
from autodiff.tape.linearize import Linearization, Port, backward_slice, linearize
from autodiff.tape.mutation.buffers import hand_down, scatter
from autodiff.tape.mutation.storage import is_stale, mark_stale, storage_of, version_of
from autodiff.tape.mutation.writing import rescue_saved_values, write
from autodiff.tape.node import Node
from autodiff.tape.pullback import Cotangents, fit, saved_values
from autodiff.tape.recorder import Recorder, merge
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import check_differentiable, seed_for
from autodiff.tape.tensor import node_of
from autodiff.tape.values.access import mark_of, raw_node, raw_storage, unmark
from autodiff.tape.values.linking import link_nodes
from autodiff.tape.variable import births
