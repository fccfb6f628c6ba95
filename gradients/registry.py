"""Gradient rules, keyed by operation name."""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradients.errors import refusal
from gradients.origins import ENGINE, file_origin

RuleFunction = Callable[..., Any]

ALL = range(sys.maxsize)
"""For `unused_inputs` and `unused_outputs`, however many there are."""

Plan = tuple[frozenset[int], frozenset[int]]
"""The skipped inputs, and the positions in `inputs + outputs` whose values a rule will read."""

_MOST_INPUTS_PLANNED = 8


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """A gradient function and what the tape must know about it; see `register`."""

    function: RuleFunction | None  # None: the operation's results are constants
    default_zeros: bool = True
    unused_inputs: Collection[int] = ()
    unused_outputs: Collection[int] = ()
    reads: Sequence[Collection[int]] | None = None
    holomorphic: bool = False
    elementwise: bool = False
    # Of a built-in elementwise rule: each input's position, its formula, and what that reads.
    formulas: Any = None
    plans: dict[Any, Plan] = field(default_factory=dict)
    # Of a user's rule: the definition of the primitive that it was written for, once that is known.
    serves: list[str] = field(default_factory=list)

    def plan(self, inputs: int, outputs: int, skips: tuple[int, ...]) -> Plan:
        """What a tape saves of an operation whose inputs at `skips` it does not watch."""
        key = inputs, outputs, skips
        if key in self.plans:
            return self.plans[key]
        if self.reads is None:
            kept = [i for i in range(inputs) if i not in self.unused_inputs]
            kept += [inputs + i for i in range(outputs) if i not in self.unused_outputs]
        else:
            wanted = (read for i, read in enumerate(self.reads) if i not in skips)
            kept = [position % (inputs + outputs) for read in wanted for position in read]
        plan = frozenset(skips), frozenset(kept)
        if inputs <= _MOST_INPUTS_PLANNED:
            self.plans[key] = plan
        return plan


class GradientRegistry:
    """The gradient rule of each operation, by name.

    A rule is called as `rule(op, *grads)`, with a `ForwardOperation` and one cotangent for each
    of its outputs. It returns one gradient, or None, for each input. Write it in plain NumPy and
    leave its arguments unchanged: then it can be differentiated again and compiled.

    Examples:
        >>> registry = gradients.default_registry.copy()
        >>> @registry.register("round_through", unused_inputs=(0,), unused_outputs=(0,))
        ... def round_through_grad(op, grad):
        ...     return (grad,)
        >>> "round_through" in registry, "round_through" in gradients.default_registry
        (True, False)
    """

    def __init__(self) -> None:
        self.rules: dict[str, Rule] = {}
        self.version = 0  # counts replaced rules, which make compiled gradients stale
        self._replaced: dict[str, Rule] = {}

    def register(
        self,
        op_name: str,
        rule: RuleFunction | None = None,
        *,
        override: bool = False,
        default_zeros: bool = True,
        unused_inputs: Collection[int] = (),
        unused_outputs: Collection[int] = (),
        reads: Sequence[Collection[int]] | None = None,
        holomorphic: bool = False,
        elementwise: bool = False,
    ) -> Any:
        """Make `rule` the gradient of `op_name`, and return it. Without `rule`, a decorator.

        Args:
            override: Replace an existing rule instead of refusing.
            default_zeros: An output without a cotangent sends zeros; if False, None.
            unused_inputs: Inputs whose values the rule never reads, so the tape lets them go.
            unused_outputs: The same for outputs.
            reads: Finer than those two: for each input, the positions in `inputs + outputs`
                that its gradient reads. The rule must then honour `op.skip_input_indices`.
            holomorphic: The rule is written as for real numbers; the engine conjugates.
            elementwise: Each result entry depends on the matching input entries alone, so a
                cotangent that stays zero gives zero even against an infinite or NaN slope.
        """

        def add(function: RuleFunction) -> RuleFunction:
            options = default_zeros, unused_inputs, unused_outputs, reads, holomorphic, elementwise
            self.add(op_name, Rule(function, *options), override)
            return function

        return add if rule is None else add(rule)

    def register_not_differentiable(self, op_name: str, *, override: bool = False) -> None:
        """Treat the results of `op_name` as constants."""
        self.add(op_name, Rule(None), override)

    def lookup(self, op_name: str) -> RuleFunction | None:
        """The rule of `op_name`, or None if it is registered as not differentiable."""
        if op_name not in self.rules:
            raise refusal(*missing_rule(op_name), also=KeyError)
        return self.rules[op_name].function

    def copy(self) -> "GradientRegistry":
        """An independent registry with the same rules."""
        twin = GradientRegistry()
        twin.rules.update(self.rules)
        return twin

    def add(self, op_name: str, rule: Rule, override: bool) -> None:
        if op_name in self.rules and not override:
            raise refusal(
                f"The operation {op_name!r} already has a gradient rule.",
                "To replace it, pass override=True.",
                also=KeyError,
            )
        if op_name in self.rules:
            self.version += 1
            self._replaced.setdefault(op_name, self.rules[op_name])
        self.rules[op_name] = rule

    def has_built_in_rules(self) -> bool:
        """Whether no built-in rule is replaced."""
        return all(
            _is_ours(self.rules.get(name, old))
            or self.rules.get(name, old) is old
            or not (old.function is None or _is_ours(old))
            for name, old in self._replaced.items()
        )

    def __contains__(self, op_name: object) -> bool:
        return op_name in self.rules

    def __iter__(self) -> Iterator[str]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def __repr__(self) -> str:
        return f"<GradientRegistry of {len(self)} rules>"


def _is_ours(rule: Rule) -> bool:
    return rule.function is not None and is_built_in(rule.function)


def is_built_in(function: RuleFunction) -> bool:
    """Whether a rule is one of ours. The calls of any other are followed when it is recorded."""
    code = getattr(function, "__code__", None)
    return code is not None and file_origin[code.co_filename] == ENGINE


def missing_rule(op_name: str) -> tuple[str, str]:
    """The reason and the way out, for an operation that lacks a rule."""
    return (
        f"The operation {op_name!r} has no gradient rule.",
        f"To give it a rule, call gradients.default_registry.register({op_name!r}, rule).",
    )


default_registry = GradientRegistry()
"""The rules that a tape uses unless it is given others."""

register = default_registry.register
