"""Calling a gradient rule on plain arrays, with no tape."""

import numpy as np

from gradients import ForwardOperation, default_registry
from gradients.operation import ShapeDtype


def pull_back(primitive, inputs, cotangent, **attrs):
    """What the rule of `primitive` returns. It is given only the values that it says it reads."""
    name = getattr(primitive, "name", None) or primitive.__name__
    rule = default_registry.rules[name]
    values = [*inputs, primitive(*inputs, **attrs)]
    _, kept = rule.plan(len(inputs), 1, ())
    for position, value in enumerate(map(np.asarray, values)):
        if position not in kept:
            values[position] = ShapeDtype(value.shape, value.dtype)
    return rule.function(ForwardOperation(name, values[:-1], values[-1:], attrs), cotangent)
