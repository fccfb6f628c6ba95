"""The tape's interface for code that implements a recorder or a transform."""

from autodiff.tape.backward import READ, backward
from autodiff.tape.cotangents import Cotangents, fit
from autodiff.tape.doubts.analysis import (
    Section,
    doubt_eraser,
    doubts_of,
    refusal_of,
    scale_of,
    unrecorded,
)
from autodiff.tape.forward import record, unpack
from autodiff.tape.jacobians import transposed
from autodiff.tape.linearity import can_transpose
from autodiff.tape.linking import link_nodes
from autodiff.tape.listeners import Listener
from autodiff.tape.mutation.indexing import rescue_saved_values, write
from autodiff.tape.node import Node, Recorder, merge
from autodiff.tape.pullback import saved_values
from autodiff.tape.recording import Doubt, Recording
from autodiff.tape.seeds import check_differentiable, seed_for
from autodiff.tape.tensor import (
    is_stale,
    mark_of,
    mark_stale,
    node_of,
    raw_node,
    raw_storage,
    unmark,
    version_of,
)

__all__ = [
    "READ",
    "Cotangents",
    "Doubt",
    "Listener",
    "Node",
    "Recorder",
    "Recording",
    "Section",
    "backward",
    "can_transpose",
    "check_differentiable",
    "doubt_eraser",
    "doubts_of",
    "fit",
    "is_stale",
    "link_nodes",
    "mark_of",
    "mark_stale",
    "merge",
    "node_of",
    "raw_node",
    "raw_storage",
    "record",
    "refusal_of",
    "rescue_saved_values",
    "saved_values",
    "scale_of",
    "seed_for",
    "transposed",
    "unmark",
    "unpack",
    "unrecorded",
    "version_of",
    "write",
]
