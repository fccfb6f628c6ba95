"""Python's builtins, the methods of lists and dicts, and the parts of `math` that give no float."""

import copy
import dataclasses
import itertools
import math
import operator
from collections import deque
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import known
from autodiff.compiler.loops.frontend import arrays, flow, lists, numerics, objects, operators
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.indexing import as_int, python_int
from autodiff.compiler.loops.frontend.iteration import (
    Generator,
    counting,
    dict_steps,
    folded_over,
    for_each,
    is_unrolled,
    steps_of,
    unpacked,
)
from autodiff.compiler.loops.frontend.library import handles
from autodiff.compiler.loops.frontend.operators import LARGEST_INT, operate, python_bool, truth
from autodiff.compiler.loops.frontend.values import KEYS, Steps, is_array, is_static
from autodiff.compiler.loops.ir import Unstageable
from autodiff.compiler.loops.numbers import (
    Number,
    calculate,
    common_kind,
    convert,
    is_number,
    kind_of,
)
from autodiff.follow.loops import ENDLESS
from autodiff.tape.context import captures

# Iterables.


@handles(range)
def _range(t: Context, /, *args: Any) -> Any:
    if is_static(args):
        return numerics.evaluated(range, *args)
    start, stop, step = (
        as_int(t, x) for x in {1: (0, *args, 1), 2: (*args, 1)}.get(len(args), args)
    )
    if type(step) is int and step:
        return counting(t, start, stop, step)
    t.check(t.out.test("less", 0, step), "the step of a range varies, and is not positive")
    count = t.out.integer("quotient", t.out.integer("maximum", stop - start + step - 1, 0), step)
    return Steps(count, lambda i: python_int(start + i * step), is_range=True)


@handles(itertools.count)
def _count(t: Context, start: Any = 0, step: Any = 1) -> Any:
    first, stride = as_int(t, start), as_int(t, step)
    return Steps(ENDLESS, lambda i: python_int(first + i * stride))


@handles(np.ndenumerate)
def _ndenumerate(t: Context, arr: Any) -> Any:
    view = arrays.stored(t, numerics.as_array(t, arr))
    places = _ndindex(t, tuple(map(python_int, view.shape)))
    pair = lambda index: (index, objects.get_item(t, view, index))
    return Steps(places.count, lambda i: pair(places.item(i)))


@handles(map)
def _map(t: Context, function: Any, /, *iterables: Any) -> Any:
    steps = _zip(t, *iterables)
    body = lambda use, items: use(partial(t.call, function, *items))
    return Generator(lambda use: for_each(t, steps, partial(body, use), most=lists.SHORT))


@handles(zip)
def _zip(t: Context, /, *iterables: Any, strict: bool = False) -> Any:
    parts = [steps_of(t, iterable) for iterable in iterables]
    for part in parts[1:] if strict else ():
        t.check(t.out.test("equal", part.count, parts[0].count), "two lengths differ")
    count = reduce(partial(t.out.integer, "minimum"), [part.count for part in parts] or [0])
    at = lambda i: tuple(part.item(i) for part in parts)
    checks = tuple(check for part in parts for check in part.checks)
    return Steps(count, at, any(part.static for part in parts), checks=checks)


@handles(enumerate)
def _enumerate(t: Context, iterable: Any, start: Any = 0) -> Any:
    steps, first = steps_of(t, iterable), as_int(t, start)
    return replace(steps, item=lambda i: (python_int(first + i), steps.item(i)), is_range=False)


@handles(reversed)
def _reversed(t: Context, sequence: Any, /) -> Any:
    if type(sequence) is Steps and not sequence.is_range:
        raise Unstageable("it reverses an iterator")
    steps = steps_of(t, sequence)
    return replace(steps, item=lambda i: steps.item(steps.count - 1 - i), is_range=False)


@handles(itertools.pairwise)
def _pairwise(t: Context, iterable: Any, /) -> Any:
    steps = steps_of(t, iterable)
    count = t.out.integer("maximum", steps.count - 1, 0)
    at = lambda i: (steps.item(i), steps.item(i + 1))
    return replace(steps, count=count, item=at, is_range=False)


@handles(itertools.product)
def _product(t: Context, /, *iterables: Any, repeat: Any = 1) -> Any:
    """Only of ranges, since Python takes a copy of each iterable."""
    parts = [steps_of(t, iterable) for iterable in iterables]
    if type(repeat) is not int or not all(part.is_range for part in parts):
        return NotImplemented

    def at(index: Any) -> tuple[Any, ...]:
        items = []
        for part in reversed(parts * repeat):
            index, rest = (
                as_int(t, x) for x in t.call(divmod, python_int(index), python_int(part.count))
            )
            items.append(part.item(rest))
        return tuple(items[::-1])

    return Steps(math.prod([part.count for part in parts * repeat]), at)


@handles(np.ndindex)
def _ndindex(t: Context, /, *shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return _product(t, *[_range(t, length) for length in lengths])


@handles(len)
def _len(t: Context, value: Any, /) -> Any:
    if type(value) is str:
        return len(value)
    if (result := objects.call_special(t, value, "__len__")) is not NotImplemented:
        return result
    if type(value) is Steps and not value.is_range:
        raise Unstageable("it takes the length of an iterator")
    return python_int(steps_of(t, value).count)


@handles(list, list.copy)
def _list(t: Context, source: Any = (), /) -> Any:
    if type(source) is Generator:
        result = lists.new(t, ())
        source.run(lambda element: lists.append(t, result, element()))
        return result
    steps = steps_of(t, source)
    if is_unrolled(t, steps, lists.SHORT):
        return lists.new(t, unpacked(t, steps))
    return lists.built(t, steps.count, steps.item)


handles(tuple)(lambda t, source=(), /: tuple(unpacked(t, source)))
handles(slice)(lambda t, /, *args: slice(*args))


@handles(list.append)
def _append(t: Context, owner: Any, item: Any, /) -> None:
    t.count()
    lists.append(t, owner, item)


handles(list.pop, deque.pop)(lambda t, owner, index=-1, /: lists.pop(t, owner, index))
handles(deque.popleft)(lambda t, owner, /: lists.pop(t, owner, 0))
handles(list.insert)(lambda t, owner, index, item, /: lists.insert(t, owner, index, item))


def _push(at_the_end: bool, t: Context, owner: Any, item: Any, /) -> None:
    """A deque that is full drops the item at its other end."""
    limits = {t.buffer(key).source.maxlen for key in owner.keys}
    if len(limits) > 1:
        raise Unstageable("it mixes deques of different lengths")
    t.count()
    lists.append(t, owner, item) if at_the_end else lists.insert(t, owner, 0, item)
    if (limit := limits.pop()) is not None:
        is_over = t.out.test("less", limit, lists.length(t, owner))
        flow.branch(t, is_over, lambda: lists.pop(t, owner, 0 if at_the_end else -1))


handles(deque.append)(partial(_push, True))
handles(deque.appendleft)(partial(_push, False))


@handles(list.extend)
def _extend(t: Context, owner: Any, source: Any, /) -> None:
    folded_over(t, source, None, lambda _, element: lists.append(t, owner, element()))


def _keys(t: Context, owner: Any) -> tuple[Any, ...]:
    return objects.item_slot(t, owner, KEYS)  # type: ignore[no-any-return]


def _entry(t: Context, owner: Any, key: Any) -> tuple[Any, Any]:
    return key, objects.item_slot(t, owner, key)


handles(dict.keys)(lambda t, x, /: dict_steps(t, x, lambda key: key))
handles(dict.values)(lambda t, x, /: dict_steps(t, x, partial(objects.item_slot, t, x)))
handles(dict.items)(lambda t, x, /: dict_steps(t, x, partial(_entry, t, x)))
handles(dict)(lambda t, /, **entries: objects.new_dict(t, entries))


@handles(dict.get)
def _get(t: Context, owner: Any, key: Any, default: Any = None, /) -> Any:
    if type(key) is Number:
        default = arrays.stored(t, default)
        return flow.branch(t, *objects.looked_up(t, owner, key), lambda: default)
    is_there = objects.dict_key(t, key) in _keys(t, owner)
    return objects.item_slot(t, owner, key) if is_there else default


@handles(dict.copy)
def _copy_of_dict(t: Context, owner: Any, /) -> Any:
    return objects.new_dict(t, dict(_entry(t, owner, key) for key in _keys(t, owner)))


# Reductions.


@handles(sum)
def _sum(t: Context, source: Any, /, start: Any = 0) -> Any:
    return folded_over(t, source, start, lambda total, item: operate(t, "add", total, item()))


@handles(math.prod)
def _prod(t: Context, source: Any, /, *, start: Any = 1) -> Any:
    return folded_over(t, source, start, lambda total, item: operate(t, "mul", total, item()))


def _decided(by: bool, t: Context, source: Any, /) -> Any:
    """`any` or `all`: the first element whose truth is `by` decides."""

    def step(result: Any, element: Any) -> Any:
        is_open = t.out.test("not_equal", truth(t, result), by)
        return flow.branch(t, is_open, lambda: python_bool(truth(t, element())), lambda: by)

    return folded_over(t, source, not by, step)


handles(any)(partial(_decided, True))
handles(all)(partial(_decided, False))


def _best_by(key: Any, order: str, t: Context, source: Any) -> Any:
    """The first item whose key is in that `order` to all others."""

    def better(best: Any, item: Any) -> Any:
        item = arrays.stored(t, item)
        new = arrays.stored(t, t.call(key, item)), item
        if best is None:
            return new
        return flow.branch(
            t, truth(t, operate(t, order, new[0], best[0])), lambda: new, lambda: best
        )

    step = lambda best, element: flow.cases(t, better, best, element())
    return objects.get_item(t, folded_over(t, source, None, step), 1)


def _extreme(ufunc: np.ufunc, t: Context, /, *args: Any, key: Any = None) -> Any:
    """Ties share the slope. With a NaN, Python's answer depends on the order."""
    source, order = args[0] if len(args) == 1 else args, "gt" if ufunc is np.maximum else "lt"
    if key is not None:
        return _best_by(key, order, t, source)

    def better(best: Any, item: Any) -> Any:
        item = _number(t, item)
        if best is None:
            return item
        kind = common_kind(*[x.kind if type(x) is Number else x for x in (best, item)])
        if kind is None:  # the result has the winner's type
            wins = truth(t, operate(t, order, item, best))
            return flow.branch(t, wins, lambda: item, lambda: best)
        result = convert(t.out, numerics.elementwise(t, ufunc, best, item), kind)
        t.check(known((result == result).value), "max or min meets a NaN")
        return numerics.folded(result)

    step = lambda best, element: flow.cases(t, better, best, element())
    result = folded_over(t, source, None, step)
    return flow.cases(t, partial(_number, t), result)


handles(max)(partial(_extreme, np.maximum))
handles(min)(partial(_extreme, np.minimum))


# Numbers.


def _number(t: Context, value: Any) -> Any:
    value = arrays.scalar_if_0d(t, value) if is_array(value) else value
    if not is_number(value):
        raise Unstageable("it needs a number and has none")
    return value


def _conversion(kind: type, t: Context, value: Any = 0, /) -> Any:
    if type(value) is str:
        return numerics.evaluated(kind, value)
    return numerics.folded(convert(t.out, _number(t, value), kind))


def _whole(name: str, t: Context, value: Any, /) -> Any:
    """A number rounded to one of Python's integers."""
    value = convert(t.out, value := _number(t, value), kind_of(value))
    if value.dtype.kind == "f":
        t.check(known((abs(value) < LARGEST_INT).value), "a float does not fit an integer")
        numerics.rounded(t, name, value, value.kind)
        value = calculate(t.out, name, value)
        t.decisions.append(value.value)
    t.count()
    return numerics.folded(convert(t.out, value, int))


def _test(ufunc: np.ufunc, t: Context, value: Any, /) -> Any:
    return python_bool(truth(t, numerics.elementwise(t, ufunc, _conversion(float, t, value))))


handles(float)(partial(_conversion, float))
handles(bool)(lambda t, value=False, /: python_bool(truth(t, value)))
handles(int, math.trunc)(partial(_whole, "trunc"))
handles(round)(partial(_whole, "rint"))
handles(math.floor)(partial(_whole, "floor"))
handles(math.ceil)(partial(_whole, "ceil"))
handles(math.isnan)(partial(_test, np.isnan))
handles(math.isinf)(partial(_test, np.isinf))
handles(math.isfinite)(partial(_test, np.isfinite))
handles(abs)(lambda t, x, /: operate(t, "abs", x))
handles(pow)(lambda t, base, exp: operate(t, "pow", base, exp))
handles(divmod)(lambda t, x, y, /: (operate(t, "floordiv", x, y), operate(t, "mod", x, y)))
for _name in operators.UFUNCS:
    handles(getattr(operator, f"__{_name}__"))(lambda t, /, *xs, name=_name: operate(t, name, *xs))


@handles(complex)
def _complex(t: Context, real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return _conversion(complex, t, real)
    parts = [convert(t.out, _number(t, x), float).value for x in (real, imag)]
    return numerics.folded(Number(complex, *parts))


# Objects.


@handles(isinstance)
def _isinstance(t: Context, value: Any, kinds: Any, /) -> Any:
    if not is_static(kinds) or (type(value) is Steps and not value.is_range):
        raise Unstageable("it asks for the class of an iterator")
    if type(value) is Number:
        t.tell_types()
    if is_static(value):
        captures().instance(value, kinds)
    return numerics.evaluated(issubclass, objects.class_of(value), kinds)


@handles(dataclasses.replace)
def _replace(t: Context, instance: Any, /, **changes: Any) -> Any:
    cls = objects.class_of(instance)
    names = [x.name for x in numerics.evaluated(dataclasses.fields, cls) if x.init]
    if names != list(cls.__dataclass_fields__):  # type: ignore[attr-defined]
        return NotImplemented
    kept = {name: objects.attribute(t, instance, name) for name in names if name not in changes}
    return t.call(cls, **kept, **changes)


@handles(copy.copy, copy.deepcopy)
def _copy(t: Context, x: Any) -> Any:
    return x if is_number(x) else t.call(np.array, x) if is_array(x) else NotImplemented


@handles(getattr)
def _getattr(t: Context, owner: Any, name: Any, /) -> Any:
    if type(name) is not str:
        raise Unstageable("the name of an attribute varies")
    return objects.attribute(t, owner, name)
