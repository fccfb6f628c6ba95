"""The scope of a transform's call: it ends with the thread's state and the user's objects sound.

`scoped` runs the call. After an exception it puts the thread's state back, and when the outermost
call ends it has `leaks` make the Tensors in the user's objects plain. While a tape outside may
still be asked about them, that waits for the tape.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from autodiff.follow.leaks import Leaks, is_at_work, needs_tensors
from autodiff.tape import alias, walker
from autodiff.tape.arguments import replace_tensors
from autodiff.tape.context import context, release_limits, restore, state
from autodiff.tape.extend import Recorder


class Scope(Leaks):
    """The outermost call of a transform, which clears its leaked Tensors when it ends.

    Attributes:
        tapes: Those that may need its Tensors after it has returned.
        exact: Whether a Tensor that is alive in the end must have leaked. Otherwise a traceback,
            a pullback or a compiled recording may hold it, and the heap is not searched.
    """

    def __init__(self, roots: list[Any]) -> None:
        super().__init__(roots)
        self.tapes: list[Recorder] = [*context.recorders]
        self.exact = True

    def open(self) -> None:
        context.scope, context.mark = self, self.mark
        for recorder in context.recorders:
            recorder.mark = self.mark

    def close(self) -> None:
        context.scope = context.mark = None
        for recorder in context.recorders:
            recorder.mark = None
        release_limits()

    def hand_over(self, result: Any) -> Any:
        """`result`, whose Tensors are the caller's to keep. Any that were also stored are not."""
        result = walker.mapped(result, self._unmarked, walker.fixed_items)
        if any(map(needs_tensors, self.tapes)):
            self.disown(result if self.count() else None)
        elif self.count():
            replace_tensors(result, self.disown)
            self.roots.append(result)
        return result

    def _unmarked(self, value: Any) -> Any:
        return alias(value) if self.owns(value) else value

    def finish(self) -> None:
        tape = next(filter(needs_tensors, self.tapes), None)
        if not self.count():
            return
        if tape is not None:
            tape.on_pause.append(partial(self.search_nearby, needs_tensors))
            tape.on_close.append(self.finish)
        elif self.exact:
            self.search_everywhere()
        else:
            self.search_reachable(is_at_work)


def scoped(function: Callable[..., Any], /, *args: Any) -> Any:
    """`function(*args)`, which lead to the user's function and to its arguments."""
    before = state()
    scope = Scope([*args, function]) if context.scope is None else None
    try:
        if scope is None:
            return function(*args)
        scope.open()
        result = function(*args)
        scope.close()
        if scope.count():
            result = scope.hand_over(result)
            scope.finish()
        return result
    except BaseException as error:
        try:
            _abandon(scope, before, error)
        except KeyboardInterrupt:  # it came during the clean-up after another exception
            _abandon(scope, before, error)
            raise
        raise


def _abandon(scope: Scope | None, before: Any, error: BaseException) -> None:
    restore(before, error)
    if scope is not None:
        scope.close()
        scope.exact = False
        scope.roots.append(error)
        scope.finish()
        scope.roots.pop()  # its traceback holds the scope


def release(tape: Recorder) -> None:
    """Make the stored Tensors of `tape` plain now, although the call or the tape goes on.

    Those that another recorder needs stay, and all do while a rule may run the user's code again.
    """
    scope = context.scope
    assert scope is not None
    if not (tape.calls_back and needs_tensors(tape)):
        scope.search_reachable(partial(_is_another, tape))


def outlive(tape: Recorder) -> None:
    """`tape` will be asked for gradients after the call has returned."""
    scope = context.scope
    assert scope is not None
    scope.exact = False
    if tape.calls_back:
        scope.tapes.append(tape)


def _is_another(tape: Recorder, recorder: Recorder) -> bool:
    return recorder is not tape and needs_tensors(recorder)
