"""Refusals of the backward pass: an operation has no rule, or its rule returned the wrong thing."""

from autodiff.tape.recording import Recording
from gradients.errors import AutodiffError, refusal, ways_out_of_compiled_code
from gradients.operation import ForwardOperation
from gradients.registry import missing_rule


def no_rule(recording: Recording, op: ForwardOperation) -> AutodiffError:
    reason, way_out = missing_rule(op.op_name)
    if op.site in recording.ruleless:
        way_out = f"{ways_out_of_compiled_code(recording.ruleless[op.site])}\n{way_out}"
    return _at(recording, op, reason, way_out, also=KeyError)


def wrong_count(recording: Recording, op: ForwardOperation) -> AutodiffError:
    reason = f"The gradient rule of {op.op_name!r} did not return {len(op.inputs)} gradient(s)."
    return _at(recording, op, reason, "Return a tuple with one gradient, or None, for each input.")


def wrong_shape(
    recording: Recording, op: ForwardOperation, position: int, shape: tuple[int, ...]
) -> AutodiffError:
    return _at(
        recording,
        op,
        f"The gradient rule of {op.op_name!r} returned shape {shape} "
        f"for input {position}, whose shape is {op.inputs[position].shape}.",
        "Return the input's shape, or a shape that the input broadcasts to.",
    )


def _at(
    recording: Recording, op: ForwardOperation, reason: str, way_out: str, also: type = ValueError
) -> AutodiffError:
    sites = op.site and recording.ruleless.get(op.site, [op.site])
    return refusal(reason, way_out, also=also, sites=sites)
