"""The object walker finds what any holder holds, keeps its type, and runs none of its code."""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, MethodType, SimpleNamespace

import numpy as np
import pytest

import autodiff as ad
from autodiff.tape import walker
from autodiff.tape.arguments import Holds, replace_tensors, scan

Pair = namedtuple("Pair", "first second")


def forbidden(*args):
    raise AssertionError("the walker ran the user's code")


class Guarded(list):
    __iter__ = __len__ = __getitem__ = __setitem__ = __getattribute__ = __eq__ = forbidden
    __hash__ = None


class GuardedDict(dict):
    __iter__ = __getitem__ = __setitem__ = values = keys = items = __setattr__ = forbidden


@dataclass(frozen=True, slots=True)
class Frozen:
    held: object


CONTAINERS = {
    "list": lambda x: [1, x],
    "namedtuple": lambda x: Pair(1, x),
    "deque": lambda x: deque([1, x], maxlen=5),
    "ordered": lambda x: OrderedDict(a=1, b=x),
    "default": lambda x: defaultdict(list, a=1, b=x),
    "counter": lambda x: Counter({"a": 1, "b": x}),
    "proxy": lambda x: MappingProxyType({"a": 1, "b": x}),
    "slice": lambda x: slice(1, x),
    "set": lambda x: {1, x},
    "frozenset": lambda x: frozenset({1, x}),
    "list subclass": lambda x: Guarded([1, x]),
    "dict subclass": lambda x: GuardedDict(a=1, b=x),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_keeps_its_type_and_the_original_its_items(name):
    given = CONTAINERS[name](ad.Tensor(2.0))
    result = replace_tensors([given], ad.Tensor.numpy)[0]
    assert type(result) is type(given)
    assert walker.keys(result) == walker.keys(given)
    assert {1, 2.0} <= set(walker.items(result))
    assert (scan([given]), scan([result])) == (Holds.CONSTANT, Holds.PLAIN)


def test_settings_of_containers_survive():
    x = ad.Tensor(2.0)
    ordered = OrderedDict(a=x, b=1)
    ordered.move_to_end("a")
    ordered.note = "kept"
    given = deque([x], maxlen=3), defaultdict(list, a=x), ordered
    bounded, default, ordered = replace_tensors(given, ad.Tensor.numpy)
    assert (bounded.maxlen, default.default_factory, ordered.note) == (3, list, "kept")
    assert list(ordered.items()) == [("b", 1), ("a", 2.0)]


def test_cycles_and_depth():
    cycle = [ad.Tensor(2.0)]
    cycle.append(cycle)
    deep = cycle
    for _ in range(5000):
        deep = (deep,)
    assert scan([deep]) is Holds.CONSTANT
    result = replace_tensors(deep, ad.Tensor.numpy)
    while type(result) is tuple:
        (result,) = result
    assert type(result[0]) is np.float64


@pytest.mark.parametrize(
    "holder",
    [
        *CONTAINERS.values(),
        Frozen,
        lambda x: SimpleNamespace(held=x),
        lambda x: lambda: x,
        lambda x: lambda y=x: y,
        lambda x: partial(print, end=x),
        lambda x: MethodType(print, x),
        lambda x: np.array([None, x]),
        lambda x: type("Class", (), {"held": x})(),
    ],
)
def test_the_walk_reaches_what_is_held(holder):
    held = object()
    assert any(found is held for found in walker.walk([holder(held)]))


def test_attributes_are_replaced_past_any_guard():
    frozen, call = Frozen(1), partial(max, 1)
    walker.set_attribute(frozen, "held", 2)
    walker.set_attribute(call, "args", (5,))
    assert (walker.attributes(frozen), call(3)) == ({"held": 2}, 5)
