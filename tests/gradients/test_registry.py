"""The registry of rules, and what a rule asks the tape to keep."""

import numpy as np
import pytest

from gradients import GradientRegistry, default_registry
from gradients.errors import AutodiffError
from gradients.operation import ShapeDtype


def rule(op, grad):
    return (grad,)


def test_a_rule_is_replaced_only_on_request():
    registry = GradientRegistry()
    registry.register("identity", rule)
    with pytest.raises(KeyError, match="override=True"):
        registry.register_not_differentiable("identity")
    registry.register_not_differentiable("identity", override=True)
    assert registry.lookup("identity") is None


def test_a_copy_is_independent():
    registry = default_registry.copy()
    registry.register("only_in_the_copy", rule)
    assert len(registry) == len(default_registry) + 1
    with pytest.raises(AutodiffError, match="has no gradient rule"):
        default_registry.lookup("only_in_the_copy")


@pytest.mark.parametrize(
    ("name", "skipped", "kept"),
    [
        ("multiply", (), {0, 1}),
        ("multiply", (1,), {1}),
        ("add", (), set()),
        ("divide", (0,), {1, 2}),
    ],
)
def test_only_the_values_that_the_wanted_formulas_name_are_kept(name, skipped, kept):
    assert default_registry.rules[name].plan(2, 1, skipped)[1] == kept


def test_reading_a_value_that_was_not_kept_is_refused():
    with pytest.raises(AutodiffError, match="declared unused"):
        np.ones(2) * ShapeDtype((2,), np.dtype(float))
