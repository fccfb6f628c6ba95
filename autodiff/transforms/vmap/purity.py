"""The dry run of one example: a call that is stopped before any effect that cannot be undone.

Only a function without effects may be run for one example in the place of many.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from autodiff.follow.escape import users_parts
from autodiff.overloads.solving.captured_state import CapturedState
from autodiff.tape import Tensor, lift, owner_of, raw_value, walker
from autodiff.tape.context import context
from autodiff.tape.extend import storage_of
from autodiff.tape.protocols import Captures


class MustLoop(BaseException):
    """The examples have to be run one by one. No `except Exception` of the function catches it."""


def must_loop(*args: Any, **kwargs: Any) -> NoReturn:
    raise MustLoop


class _Unguarded(Captures):
    """Takes the notices when no compiler is there to guard captured state."""


class Purity:
    """The `Captures` of a dry run. It stops at a notice of an effect, and passes on the others.

    Args:
        roots: The function, and the arguments that all examples share.
    """

    def __init__(self, roots: list[Any], outer: Captures | None) -> None:
        from autodiff.compiler.guards import draws, effects  # they import `np.random`

        self._effects, self._generators = effects, draws.GENERATORS
        self._outer = outer or _Unguarded()  # type: ignore[abstract]
        self._state = CapturedState([*roots, np.random.rand.__self__, random.random.__self__])  # type: ignore[attr-defined]
        self._captured = {id(x): x for x in walker.walk(roots, users_parts)}
        self.arrays = [x for x in self._captured.values() if isinstance(x, np.ndarray)]
        self._owners = {id(owner_of(raw_value(x) if type(x) is Tensor else x)) for x in self.arrays}

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Raises MustLoop if the block has changed captured state, which is then as it was."""
        tensors = [x for x in map(lift, self.arrays) if type(x) is Tensor]
        storages = {storage_of(x) for x in tensors if type(raw_value(x)) is np.ndarray}
        earlier = {storage: storage.on_write for storage in storages}
        try:
            for storage in storages:  # a tracer could not forget a write
                storage.on_write = [must_loop]
            with self._state.rewound():
                yield
        finally:
            for storage, actions in earlier.items():
                storage.on_write = actions
        if self._state.changed:
            raise MustLoop

    def write(self, data: np.ndarray) -> None:
        """Stop at a write to a captured array, which this example may happen to leave as it is."""
        owner = id(owner_of(data))
        is_foreign = owner in context.owned and owner not in (context.borrowed or ())
        if is_foreign or owner in self._owners:
            raise MustLoop

    def __getattr__(self, notice: str) -> Any:
        return getattr(self._outer, notice)

    entropy = must_loop
    perform = Captures.perform  # an effect is to reach `call`, and not to be recorded

    def attribute(self, owner: Any, name: str) -> None:
        if issubclass(type(owner), self._generators):
            raise MustLoop
        self._outer.attribute(owner, name)

    def store(self, owner: Any, name: str) -> None:
        self.edit(owner)

    def edit(self, container: Any) -> None:
        if id(container) in self._captured and not isinstance(container, np.ndarray | Tensor):
            raise MustLoop

    def missing(self, table: Any) -> None:
        self.edit(table)
        self._outer.missing(table)

    def stepped(self, iterable: Any) -> None:
        if issubclass(type(iterable), Iterator):
            self.edit(iterable)
        self._outer.stepped(iterable)

    def engine(self, callee: Any) -> None:
        self._check(callee, (), {})
        self._outer.engine(callee)

    def call(self, callee: Any, args: Any, kwargs: Any) -> None:
        self._check(callee, args, kwargs)
        self._outer.call(callee, args, kwargs)

    def _check(self, callee: Any, args: Any, kwargs: Any) -> None:
        effects = self._effects
        if effects.deciding_query(callee, args, kwargs) is not None:
            return
        if effects.of_call(callee, args, kwargs) is not None:
            raise MustLoop
        if args and effects.edits_its_owner(callee):
            self.edit(args[0])
        for value in (*args, *kwargs.values()):
            if issubclass(type(value), self._generators):
                raise MustLoop
            if issubclass(type(value), Iterator):
                self.edit(value)
