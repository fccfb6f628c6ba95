"""Python's operators on abstract values. Where Python would raise, a check fails."""

import operator
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.loops.builder import Truth, known
from autodiff.compiler.loops.frontend import arrays, flow, lists, numerics, objects
from autodiff.compiler.loops.frontend.context import Context
from autodiff.compiler.loops.frontend.indexing import as_int
from autodiff.compiler.loops.frontend.programs import call_library
from autodiff.compiler.loops.frontend.values import (
    KEYS,
    Formula,
    Made,
    Record,
    Steps,
    View,
    is_array,
    is_list,
    is_static,
)
from autodiff.compiler.loops.ir import Unstageable
from autodiff.compiler.loops.numbers import (
    PYTHON,
    Number,
    calculate,
    convert,
    is_number,
    kind_of,
    python_kind,
)
from autodiff.overloads.operators import BINARY, COMPARISONS, UNARY
from autodiff.tape import walker

UFUNCS = BINARY | UNARY | COMPARISONS
"""By the name of the special method."""

LARGEST_INT = 2**62
_LOGICAL = ("and", "or", "xor", *COMPARISONS)


def operate(t: Context, name: str, *operands: Any) -> Any:
    """The operator whose special method is `__name__`."""
    return flow.cases(t, partial(_operate, t, name), *operands)


def _operate(t: Context, name: str, *xs: Any) -> Any:
    if all(map(_is_atom, xs)):
        t.count()
        return numerics.evaluated(getattr(operator, f"__{name}__"), *xs)
    if all(is_number(x) and kind_of(x) in PYTHON for x in xs):
        return _on_python_numbers(t, name, *xs)
    if any(map(objects.is_instance, xs)):
        return _on_objects(t, name, *xs)
    if not any(is_array(x) or (is_number(x) and kind_of(x) not in PYTHON) for x in xs):
        return _on_others(t, name, *xs)
    if not all(map(_is_numeric, xs)) or (
        name == "mul" and not any(map(is_array, xs)) and not all(map(is_number, xs))
    ):
        return _on_others(t, name, *xs)
    if name == "matmul":
        return numerics.matmul(t, *xs)
    if name == "pow" and all(np.dtype(kind_of(x)).kind in "iu" for x in xs if not is_list(x)):
        if not is_static(xs[1]) or not 0 <= xs[1] <= 8:
            return _integer_power(t, *xs)
    return numerics.elementwise(t, UFUNCS[name], *xs)


def _is_atom(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_atom, value))
    kinds = np.generic, np.dtype, range, type
    return type(value) in walker.ATOMS or issubclass(type(value), kinds) or objects.is_enum(value)


def _is_numeric(value: Any) -> bool:
    return is_number(value) or is_array(value) or is_list(value) or issubclass(type(value), tuple)


def _on_python_numbers(t: Context, name: str, *xs: Any) -> Any:
    t.count()
    if name not in _LOGICAL:
        xs = tuple(numerics.folded(convert(t.out, x, int)) if kind_of(x) is bool else x for x in xs)
    are_ints = all(kind_of(x) is int for x in xs)
    if name in ("lshift", "rshift") and are_ints and type(xs[1]) is int and 0 <= xs[1] < 62:
        return _on_python_numbers(t, "mul" if name == "lshift" else "floordiv", xs[0], 2 ** xs[1])
    if name == "pow" and are_ints:
        if type(xs[1]) is not int or xs[1] > 8:
            return Number(int, _integer_power(t, *xs).value)
        if xs[1] < 0:
            return _on_python_numbers(t, name, convert(t.out, xs[0], float), xs[1])
    if name in ("truediv", "floordiv", "mod"):
        t.check(known(calculate(t.out, "not_equal", xs[1], 0).value), "it divides by zero")
    result = numerics.elementwise(t, UFUNCS[name], *xs)
    result = convert(t.out, result, python_kind(np.dtype(kind_of(result))))
    if name == "pow" and not are_ints and (type(xs[1]) is not int or kind_of(xs[0]) is not int):
        t.check(known(np.isfinite(result).value), "a power is not a finite float")
    if result.kind is int and name in ("add", "sub", "mul", "pow"):
        if max(-result.value.low, result.value.high) > LARGEST_INT:
            size = abs(calculate(t.out, UFUNCS[name].__name__, convert(t.out, xs[0], float), xs[1]))
            t.check(known((size < LARGEST_INT).value), "an integer has more than 62 bits")
    return numerics.folded(result)


def _integer_power(t: Context, base: Any, exponent: Any) -> Number:
    """By way of floats, while those are exact."""
    if not (is_number(base) and is_number(exponent)):
        raise Unstageable("it takes powers of an array of integers")
    power = calculate(t.out, "power", convert(t.out, base, float), convert(t.out, exponent, float))
    is_exact = (abs(power) < 2**53) & calculate(t.out, "less_equal", 0, exponent)
    t.check(known(is_exact.value), "a power of an integer is negative or large")
    return convert(t.out, np.rint(power), np.int64)


def _on_objects(t: Context, name: str, *xs: Any) -> Any:
    """An operator of the user's class, or else of a library's."""
    if any(map(objects.is_librarys, xs)):
        return call_library(t, getattr(operator, f"__{name}__"), xs, {})
    if (
        len(xs) == 2
        and not objects.is_instance(xs[0])
        and not (is_number(xs[0]) and kind_of(xs[0]) in PYTHON)
    ):
        raise Unstageable("it combines an array with an object")
    if len(xs) == 2 and objects.class_of(xs[1]) is not objects.class_of(xs[0]):
        if issubclass(objects.class_of(xs[1]), objects.class_of(xs[0])):
            raise Unstageable("it combines objects of related classes")
    result = objects.call_special(t, xs[0], f"__{name}__", *xs[1:])
    if result is NotImplemented and name in BINARY:
        result = objects.call_special(t, xs[1], f"__r{name}__", xs[0])
    if result is NotImplemented:
        raise Unstageable(f"an object has no operator __{name}__ in Python")
    return result


def _on_others(t: Context, name: str, *xs: Any) -> Any:
    """Lists, tuples, and what only compares."""
    if name in ("eq", "ne") and any(x is None or type(x) is str for x in xs):
        if not any(map(is_array, xs)):
            return name == "ne"
    if name == "add" and all(type(x) is tuple for x in xs):
        return xs[0] + xs[1]
    if name == "add" and all(map(is_list, xs)):
        return joined(t, *xs)
    if name == "mul" and is_number(xs[0]):
        xs = xs[::-1]
    if name == "mul" and type(xs[0]) is tuple and type(count := as_int(t, xs[1])) is int:
        return xs[0] * count
    if name == "mul" and is_list(xs[0]):
        parts, count = lists.items(t, xs[0]), t.out.integer("maximum", as_int(t, xs[1]), 0)
        if type(count) is int and count * len(parts) <= lists.SHORT:
            return lists.new(t, parts * count)
        if len(parts) == 1 and is_number(parts[0]):
            return lists.built(t, count, lambda _: parts[0])
    raise Unstageable(f"it uses the operator __{name}__ on something other than numbers")


def joined(t: Context, first: Any, second: Any) -> Any:
    """A new list with the items of both."""
    if View not in (type(first), type(second)):
        return lists.new(t, lists.items(t, first) + lists.items(t, second))
    counts = lists.length(t, first), lists.length(t, second)
    view = lists.reserved(t, counts[0] + counts[1], t.key())
    for source, start, count in zip((first, second), (0, counts[0]), counts):
        indices = arrays.each(t, (count,), None) if type(source) is View else zip(range(count))  # type: ignore[arg-type]
        for (i,) in indices:
            lists.place(t, view, start + i, lists.item(t, source, i), fresh=False)
    return view


def update(t: Context, name: str, target: Any, value: Any) -> Any:
    """The new value of the left side of an augmented assignment."""
    return flow.cases(t, partial(_update, t, name), target, value)


def _update(t: Context, name: str, target: Any, value: Any) -> Any:
    if is_list(target):
        if name != "add":
            raise Unstageable("it multiplies a list in place")
        t.call(objects.attribute(t, target, "extend"), value)
        return target
    if objects.is_instance(target):
        if objects.is_librarys(target):
            raise Unstageable("it changes a library's object in place")
        result = objects.call_special(t, target, f"__i{name}__", value)
        if result is not NotImplemented:
            return result
    result = _operate(t, name, target, value)
    if not is_array(target):
        return result
    if not np.can_cast(kind_of(result), target.dtype, "same_kind"):
        raise Unstageable("an update in place changes the kind of an array")
    if type(target) is Formula and target.view is None:  # as from an index with arrays
        return arrays.copied(t, arrays.fitted(t, result, target.shape, target.dtype), target.dtype)
    arrays.assign(t, arrays.stored(t, target), result)
    return arrays.stored(t, target)


def truth(t: Context, value: Any) -> Truth:
    """What `bool` gives."""
    result = flow.cases(t, partial(_truth, t), value)
    return result if type(result) is bool else result.value  # type: ignore[no-any-return]


def python_bool(value: Truth) -> Any:
    return value if type(value) is bool else Number(bool, value)  # type: ignore[arg-type]


def _truth(t: Context, value: Any) -> Any:
    if is_array(value):
        value = t.call(objects.attribute(t, value, "item"))
    if type(value) is Number:
        value = value if value.dtype == bool else numerics.elementwise(t, np.not_equal, value, 0)
        return python_bool(known(convert(t.out, value, bool).value))
    if is_list(value) or issubclass(type(value), tuple):
        return python_bool(t.out.test("less", 0, lists.length(t, value)))
    if objects.class_of(value) is dict:
        return bool(objects.item_slot(t, value, KEYS))
    if type(value) is Steps and value.is_range:
        return python_bool(t.out.test("less", 0, value.count))
    if _is_atom(value) or not any(
        hasattr(objects.class_of(value), x) for x in ("__bool__", "__len__")
    ):
        return type(value) in (Made, Record) or bool(value)
    raise Unstageable("it asks for the truth of an object")


def identical(t: Context, left: Any, right: Any) -> Any:
    """`left is right`."""
    if is_static(left) and is_static(right) and not (is_number(left) and is_number(right)):
        if not (is_list(left) and is_list(right) and left is not right):
            return objects.is_same_object(left, right)
    for one, other in ((left, right), (right, left)):
        if one is None or one is NotImplemented or objects.is_enum(one):
            return False
        if type(one) is bool and is_number(other):
            return kind_of(other) is bool and _operate(t, "eq", other, one)
    if Record in (type(left), type(right)):
        raise Unstageable("it asks whether an object that it has kept is another one")
    if Made in (type(left), type(right)):
        return type(left) is type(right) and left == right
    raise Unstageable("it asks whether two arrays, lists or numbers are the same object")


def contains(t: Context, container: Any, item: Any) -> Any:
    """`item in container`."""
    if objects.class_of(container) is dict and _is_atom(item):
        return item in objects.item_slot(t, container, KEYS)
    if type(container) in (set, frozenset):
        t.exposed.append(container)
    if type(container) in (str, range, set, frozenset) and _is_atom(item):
        return numerics.evaluated(operator.contains, container, item)
    if type(item) is Number and objects.class_of(container) is dict:
        return python_bool(objects.looked_up(t, container, item)[0])
    if type(item) is Number and type(container) in (range, set, frozenset):
        return python_bool(objects.search(t, container, item)[0])
    if type(container) is View and len(container.shape) == 1 and is_number(item):
        return t.call(bool, t.call(np.any, numerics.elementwise(t, np.equal, container, item)))
    if not (is_list(container) or issubclass(type(container), tuple)):
        raise Unstageable("it looks for an item in something other than a short list")
    found: Truth = False
    for part in lists.items(t, container):
        found = t.out.test("logical_or", found, truth(t, operate(t, "eq", part, item)))
    return python_bool(found)
