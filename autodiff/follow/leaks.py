"""Leaked Tensors: those that a transform made and the user's objects still hold when it ends.

Each Tensor refers to the `mark` of the transform under which it was made, so the mark's reference
count says how many are alive. While any is, ever wider searches put plain values in their places.
"""

import ctypes
import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import _lru_cache_wrapper, lru_cache
from itertools import islice
from operator import is_not
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.follow.escape import globals_named, users_parts
from autodiff.tape import Tensor, borrow, raw_value, walker
from autodiff.tape.extend import (
    Recorder,
    mark_of,
    raw_node,
    raw_storage,
    rescue_saved_values,
    unmark,
)
from gradients.origins import ENGINE, FOLLOWED, origin_of

_NEAR = 500  # objects that the quick search visits
_NEWEST = 16  # items at the end of a long list or dict that it looks at, at least
_GROWING = (list, deque, dict, defaultdict, OrderedDict)
_HEAP_ROUNDS, _AT_ONCE = 12, 64

# Holders that only a search of the heap found. They are likely to be used again.
_remote: deque[Any] = deque(maxlen=16)
# The code of the functions after which the heap was searched in vain.
_in_vain: deque[Any] = deque(maxlen=256)


class Leaks:
    """The search for the Tensors of one outermost transform, which it makes plain again.

    Attributes:
        roots: What the call was given and returned.
        called: The user's functions that it ran.
    """

    def __init__(self, roots: list[Any]) -> None:
        self.mark = object()
        self.roots = roots
        self.called: dict[FunctionType, None] = {}
        self._needs: Callable[[Recorder], bool] = needs_tensors
        self._newest = sys.maxsize

    def count(self) -> int:
        return sys.getrefcount(self.mark) - _UNUSED

    def owns(self, value: Any) -> bool:
        return type(value) is Tensor and mark_of(value) is self.mark

    def disown(self, result: Any) -> Any:
        """The Tensors that `result` leads to are the caller's to keep."""
        for value in walker.walk([result], _parts):
            if self.owns(value):
                unmark(value)
        return result

    def search_nearby(self, needs: Callable[[Recorder], bool]) -> None:
        """Look where a model keeps its results, at a cost that does not grow with its data."""
        self._search(self.roots, needs, _NEAR, _NEWEST + self.count())

    def search_reachable(self, needs: Callable[[Recorder], bool]) -> None:
        """Look at all that the call could reach. Tensors stay if a recorder of theirs `needs`."""
        self._search([*_remote], needs, len(_remote))  # what these lead to may be the whole heap
        self._search([*self.roots, *self.called], needs)

    def search_everywhere(self) -> None:
        """Go on until none is left. For when nothing of ours holds one any longer."""
        self.search_nearby(is_at_work)
        self._search([*_remote, *self.called], is_at_work, _NEAR, _NEWEST + self.count())
        for generation in (0, 1):  # a cycle that is garbage may be all that holds them
            if self.count():
                gc.collect(generation)
        self.search_reachable(is_at_work)
        code = next((function.__code__ for function in self.called), None)
        if self.count() and code not in _in_vain:
            gc.collect()
            if not (self.count() and self._search_heap()):
                _in_vain.append(code)

    def _search(
        self,
        roots: Iterable[Any],
        needs: Callable[[Recorder], bool],
        most: int | None = None,
        newest: int = sys.maxsize,
    ) -> None:
        self._needs, self._newest = needs, newest
        if self.count():
            for _ in islice(walker.walk(roots, self._clear), most):
                if not self.count():
                    break

    def _search_heap(self) -> bool:
        """Ask the garbage collector who holds them, which is slow. Returns whether all are gone."""
        self._needs = needs_tensors  # the holder may be a pullback that the user has kept
        tensors = [x for x in gc.get_referrers(self.mark) if self.owns(x)]
        held = [x for x in tensors if not self._is_needed(x)]
        ours = {id(tensors), id(held)}
        del tensors
        for _ in range(_HEAP_ROUNDS):
            some = tuple(held[-_AT_ONCE:])
            del held[-_AT_ONCE:]
            for holder in gc.get_referrers(*some) if some else ():
                if holder is some or id(holder) in ours:
                    continue
                if _is_replaced_whole(holder):
                    held.append(holder)
                else:
                    _remote.append(holder)
                    self._clear(holder)
            held[:] = [x for x in held if sys.getrefcount(x) > _UNUSED + 1]
        some = holder = ()
        held.clear()
        return not self.count()

    def _clear(self, holder: Any) -> Iterable[Any] | None:
        """Replace the Tensors that `holder` itself holds. Returns where to look next."""
        kind = type(holder)
        if kind in _GROWING and len(holder) > self._newest:
            return self._clear_newest(holder)
        if kind is FunctionType and origin_of(holder) in FOLLOWED:
            return self._clear_function(holder)
        if _is_stand_in(kind):
            self._plain(holder)  # a table turns back in place
        parts = _parts(holder)
        if not parts or kind is tuple or kind is MethodType:  # their own holders rebuild them
            return parts
        if not any(map(_may_be_replaced, set(map(type, parts)))):
            return parts
        del parts
        if kind is GeneratorType:
            self._clear_frame(holder.gi_frame)
        elif kind is dict and "__module__" in holder and "__doc__" in holder:
            walker.replace_parts(_class_behind(holder), self._replaced)
        else:
            walker.replace_parts(holder, self._replaced)
        if kind is _lru_cache_wrapper:
            if any(self._replaced(part) is not part for part in walker.parts(holder)):
                holder.cache_clear()  # its entries cannot be edited
        return _parts(holder)

    def _clear_newest(self, holder: Any) -> list[Any]:
        """The end of a long history or cache."""
        is_dict = issubclass(type(holder), dict)
        places = list(islice(reversed(holder if is_dict else range(len(holder))), self._newest))
        old, new = places[::-1], [self._replaced(place) for place in reversed(places)]
        if any(map(is_not, old, new)):
            holder.update(zip(new, list(map(holder.pop, old))))
        for place in new:
            holder[place] = self._replaced(holder[place])
        return [holder[place] for place in new]

    def _clear_function(self, function: FunctionType) -> Iterator[Any]:
        """A generator, so that the walk pays for the globals only if it gets that far."""
        if function.__defaults__:
            walker.replace_parts(function, self._replaced)
        yield from filter(None, walker.parts(function))
        for space, name in globals_named(function):
            if (plain := self._replaced(space[name])) is not space[name]:
                space[name] = plain
            yield plain

    def _clear_frame(self, frame: Any) -> None:
        """The locals of a suspended generator."""
        if frame is not None and frame.f_back is None:
            names = frame.f_locals
            names.update({name: self._replaced(value) for name, value in names.items()})
            if sys.version_info < (3, 13):
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

    def _replaced(self, value: Any) -> Any:
        if type(value) is Tensor:
            return self._plain(value)
        kind: type = type(value)
        if not _may_be_replaced(kind):
            return value
        return walker.mapped(value, self._plain, walker.fixed_items)

    def _plain(self, value: Any) -> Any:
        if _is_stand_in(type(value)):
            walker.replace_parts(value, self._replaced)
            held = list(walker.attributes(value).values())
            for named in [x for x in held if type(x) is dict]:
                walker.replace_parts(named, self._replaced)
                held += named.values()
            waits = any(type(x) is Tensor or _is_stand_in(type(x)) for x in held)
            return value if waits else value.__unlift__()
        if not self.owns(value) or self._is_needed(value):
            return value
        node = _latest_node(value)
        if (
            type(raw_value(value)) is np.ndarray
            and node
            and any(tape.singleton for tape in node.recorders)
        ):
            rescue_saved_values(node)  # the user may write to this memory, and then use a pullback
        return borrow(value)

    def _is_needed(self, tensor: Tensor) -> bool:
        node = _latest_node(tensor)
        return node is not None and any(map(self._needs, node.recorders))


def needs_tensors(recorder: Recorder) -> bool:
    """Whether it is a tracer at work, or a tape that may yet be asked for a gradient."""
    return is_at_work(recorder) or (recorder.singleton is not None and not recorder.has_let_go)


def is_at_work(recorder: Recorder) -> bool:
    return recorder.active and recorder.device is None


def _latest_node(tensor: Tensor) -> Any:
    return (raw_storage(tensor) and raw_storage(tensor).node) or raw_node(tensor)


def _parts(value: Any) -> Iterable[Any] | None:
    """The user's parts of `value`. The state of our transforms and tapes is left as it is."""
    kind: type = type(value)
    if kind is FunctionType and origin_of(value) is ENGINE:
        return _wrapped(value)
    return _way_into(kind)(value)


@lru_cache(maxsize=1024)
def _way_into(kind: type) -> Callable[[Any], Iterable[Any] | None]:
    if issubclass(kind, Tensor | ModuleType | np.ufunc) or kind is type(np.sum):
        return lambda value: None
    if kind is np.ndarray:
        return walker.items
    if kind is FunctionType or issubclass(kind, type):
        return users_parts
    # An overload's object is in the place of one of SciPy's.
    is_ours = origin_of(kind) is ENGINE and not kind.__module__.startswith("autodiff.overloads")
    return _wrapped if is_ours else walker.parts


def _wrapped(value: Any) -> list[Any]:
    return [walker.instance_dict(value).get("__wrapped__")]


def _is_stand_in(kind: type) -> bool:
    return type(kind) is type and type(getattr(kind, "__unlift__", None)) is FunctionType


@lru_cache(maxsize=1024)
def _may_be_replaced(kind: type) -> bool:
    return kind is Tensor or issubclass(kind, walker.FIXED) or _is_stand_in(kind)


def _is_replaced_whole(value: Any) -> bool:
    return issubclass(type(value), walker.FIXED) or _is_stand_in(type(value))


def _class_behind(namespace: dict[str, Any]) -> Any:
    """The class whose dict this is, since Python must hear of changes to it. Else the dict."""
    if not any(type(value) is Tensor for value in walker.leaves(namespace.values())):
        return None
    owners = (x for x in gc.get_referrers(namespace) if issubclass(type(x), type))
    return next(owners, namespace)


_UNUSED = (lambda leaks: sys.getrefcount(leaks.mark))(Leaks([]))
