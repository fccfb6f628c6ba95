"""GradientTape: the public face of a recording."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NoReturn, Self
from weakref import ref

import numpy as np

from autodiff.tape import parameters, pytrees
from autodiff.tape.arguments import lift_numbers
from autodiff.tape.context import context, enter, leave, restoring
from autodiff.tape.doubts.analysis import refuse_doubts
from autodiff.tape.jacobians import dense_jacobian
from autodiff.tape.linearize import Linearization, Port
from autodiff.tape.mutation.layouts import laid_out_like
from autodiff.tape.mutation.ownership import lift
from autodiff.tape.node import Node
from autodiff.tape.pullback import with_values
from autodiff.tape.recorder import Recorders, merge
from autodiff.tape.recording import Recording
from autodiff.tape.seeds import check_differentiable, seed_for
from autodiff.tape.tensor import Tensor, node_of, wrap
from autodiff.tape.values.access import dtype_of
from autodiff.tape.values.linking import attach, duplicate
from autodiff.tape.values.operands import as_operand
from autodiff.tape.variable import Variable
from gradients import ForwardOperation, GradientRegistry, default_registry
from gradients.errors import AutodiffError, refusal
from gradients.operation import Array, ShapeDtype
from gradients.rules.arithmetic import cast
from gradients.rules.shapes import copy

Unconnected = Literal["none", "zero"]


class _SureExit:
    """The `__exit__` of a tape. The tape is left even if Ctrl-C comes just as that call starts.

    A `with` statement looks the method up before it enters, and drops it when it is over.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self.method = method

    def __get__(self, tape: Any, owner: Any = None) -> Callable[..., None]:
        if tape is None:
            return self.method
        bound = partial(self.method, tape)
        if not tape._open and context.scope is None:  # a scope restores the state by itself
            tape._when_dropped = ref(bound, partial(_leave_if_open, ref(tape)))
        return bound


def _leave_if_open(reference: "ref[GradientTape]", dropped: Any) -> None:
    tape = reference()
    if tape is not None and tape._open:
        tape._leave()


class GradientTape:
    """Records operations on watched values, and gives gradients from the record.

    Args:
        persistent: Answer any number of times. Otherwise the tape answers once and frees
            its values.
        watch_accessed_variables: Watch each trainable Variable that is read.
        registry: The gradient rules to use.

    Examples:
        >>> with ad.GradientTape() as tape:
        ...     x = tape.watch(np.array([1.0, 2.0]))
        ...     y = np.sum(x**3)
        >>> tape.gradient(y, x).numpy()
        array([ 3., 12.])
    """

    __module__ = "autodiff"

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        registry: GradientRegistry = default_registry,
    ) -> None:
        self._persistent = persistent
        self._registry = registry
        self.recorder = _new_recording(registry, watch_accessed_variables)
        self._variables: list[Variable] = []  # kept when the recording is gone
        self._open = self.spent = False

    def __del__(self) -> None:
        if hasattr(self, "recorder"):
            self.recorder.close()  # its nodes point back at it

    def __enter__(self) -> Self:
        self._check_not_spent()
        if self._open:
            raise refusal(
                "This tape is already recording.",
                "To nest, make a second GradientTape.",
                also=ValueError,
            )
        if self.recorder.has_let_go:
            raise refusal(
                "An exception ended this tape's block, so the values that were stored in it are "
                "no longer watched.",
                "Make a new GradientTape.",
                also=RuntimeError,
            )
        self._open = self.recorder.active = True
        self.recorder.placeholder = None
        enter(self.recorder)
        if context.tracer is not None:
            context.tracer.uses_rules(self._registry)
        return self

    def _leave(self) -> None:
        recording = self.recorder
        recording.active = False
        recording.placeholder = None if self.spent else recording.missed
        leave(recording)
        self._open, self._when_dropped = False, None

    @_SureExit
    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        recording = self.recorder
        self._leave()
        if error is not None and recording.on_close and not recording.calls_back:
            recording.let_go()
        while self._persistent and recording.on_pause:
            recording.on_pause.pop()()
        if isinstance(error, Exception) and not isinstance(error, AutodiffError):
            if isinstance(error.__cause__, AutodiffError):
                raise error.__cause__ from None  # NumPy wrapped our refusal in its ValueError
            if recording.refusal is not None:
                raise recording.refusal from error  # compiled code ignored it, and then failed

    def watch(self, value: Any) -> Any:
        """Watch a value or a pytree of them, and return it to compute with.

        Arrays and floats are copied into Tensors. Tensors and Variables stay themselves.
        """
        self._check_not_spent()
        if not self._open:
            self.recorder.placeholder = self.recorder.missed
        leaves, structure = parameters.flatten(value, _is_not_a_table)
        return parameters.instantiate(structure, list(map(self._watch_leaf, leaves)), leaves)

    def _watch_leaf(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor) and type(value) not in (np.ndarray, np.memmap):
            if hasattr(type(value), "__array_ufunc__"):
                raise refusal(
                    f"A {value.__class__.__name__} has an arithmetic of its own, unlike a Tensor.",
                    "Watch its plain numbers, and build it from those.",
                    also=TypeError,
                )
        tensor = self.add_source(value)
        if not self.recorder.active or isinstance(lift(value), Tensor):
            return tensor
        copy, watched = laid_out_like(tensor, value, writeable=True), self.recorder.watched
        watched[id(copy)] = copy, watched.pop(id(tensor))[1]
        return copy

    def add_source(self, value: Any) -> Tensor:
        """For the engine: `watch` for one leaf, whatever its class and layout."""
        recording, value = self.recorder, lift(value)
        tensor = value if isinstance(value, Tensor) else Tensor(value)
        check_differentiable(tensor, "source")
        if type(value) in (float, complex):
            tensor = wrap(value)
        if isinstance(tensor, Variable):
            recording.watched.setdefault(id(tensor), (tensor, []))
            return tensor
        if id(tensor) in recording.watched:
            return tensor
        node, storage = attach(tensor, ()), tensor._storage
        if recording not in node.recorders:
            node.recorders = merge(node.recorders, (recording,))
            node.within = None
            recording.roots.add(node)
            if storage is not None and storage.data is tensor._plain:
                storage.node = tensor._seen = node
            elif storage is not None:
                storage.before_write(partial(_refuse_write_under_watched_view, recording))
        recording.watched[id(tensor)] = tensor, [node]
        return tensor

    @restoring
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Unconnected = "none",
    ) -> Any:
        """The gradient of the sum of all entries of `target`, as Tensors nested like `sources`.

        Args:
            output_gradients: Weights for the targets, nested and shaped like them.
            unconnected_gradients: What a source that the target does not depend on gets:
                None for "none", zeros for "zero".
        """
        targets, structure = self._targets(target)
        weights: Sequence[Any] = [None] * len(targets)
        if output_gradients is not None:
            weights = pytrees.leaves_like(structure, output_gradients, "output_gradients")
        seeds = [seed_for(target, weight) for target, weight in zip(targets, weights)]
        leaves, nesting = self._sources(sources, unconnected_gradients)
        absent = self._absent_tapes(targets)
        with self.answering():
            grads = self.linearize(targets, leaves).pullback(seeds, release=not self._persistent)
        blanks = [((), leaf) for leaf in leaves]
        results = map(partial(_result, unconnected_gradients), grads, blanks)
        return nesting.unflatten(_missed_by(absent, result) for result in results)

    @restoring
    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: Unconnected = "none"
    ) -> Any:
        """The Jacobian of one target by each source: the target's axes, then the source's."""
        target = _numbers_in(target)
        if not isinstance(target, Tensor):
            _refuse_target(target)
        self._targets(target)
        leaves, nesting = self._sources(sources, unconnected_gradients)
        absent = self._absent_tapes([target])
        with self.answering():
            (blocks,) = dense_jacobian(self.linearize([target], leaves))
        blanks = [(target.shape, leaf) for leaf in leaves]
        results = map(partial(_result, unconnected_gradients), blocks, blanks)
        return nesting.unflatten(_missed_by(absent, result) for result in results)

    @restoring
    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: Unconnected = "none"
    ) -> Any:
        """For each `i`, the Jacobian of `target[i]` by `source[i]`.

        Rows may depend on each other, so this costs a backward pass for each entry of `target`.
        """
        target = _numbers_in(target)
        self._targets(target)
        if not (target.ndim and np.ndim(source) and len(target) == len(source)):
            raise refusal(
                f"Shapes {target.shape} and {np.shape(source)} have no common leading axis.",
                "Put the batch axis first in both, or use tape.jacobian.",
                also=ValueError,
            )
        self._sources(source, unconnected_gradients)
        blocks = []
        with self.answering():
            linearization = self.linearize([target], [source])
            for place in np.ndindex(target.shape):
                seed = np.zeros(target.shape)
                seed[place] = 1
                seed_for(target, None)  # refuses a complex target
                (grad,) = linearization.pullback([cast(seed, target.dtype)])
                blocks.append(None if grad is None else copy(grad[place[0]]))
        found = None
        if blocks and blocks[0] is not None:
            found = np.reshape(as_operand(blocks), target.shape + source.shape[1:])
        row = ShapeDtype(source.shape[1:], source.dtype)
        return _result(unconnected_gradients, found, (target.shape, row))

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Within this block, results are constants to this tape."""
        self._check_recording("stop_recording")
        self.recorder.active = False
        try:
            yield
        finally:
            self.recorder.active = not self.spent

    def reset(self) -> None:
        """Forget all operations and watches, and go on recording."""
        if not self._open:
            self._check_recording("reset")
        old = self.recorder
        self.recorder = _new_recording(self._registry, old.watch_accessed_variables)
        self.recorder.active, self.spent, self._variables = True, False, []
        enter(self.recorder)
        leave(old)
        old.close()

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that this tape watched, in the order of their construction."""
        found = self._variables or self._variables_read()
        return tuple(sorted(found, key=lambda variable: variable.birth))

    def _variables_read(self) -> list[Variable]:
        return [x for x, _ in self.recorder.watched.values() if issubclass(type(x), Variable)]

    @property
    def operations(self) -> tuple[ForwardOperation, ...]:
        """The recorded operations, in order. A spent tape has none."""
        return tuple(map(with_values, self.recorder.operations))

    def __repr__(self) -> str:
        state = "spent" if self.spent else f"{len(self.recorder.operations)} operations"
        return f"<GradientTape: {state}>"

    def linearize(self, targets: Sequence[Array], sources: Sequence[Tensor]) -> Linearization:
        """For the engine: the derivative of `targets` by `sources`, valid while this tape is."""
        ends = [self._port(x, as_source=False) for x in targets]
        return Linearization(self.recorder, ends, [self._port(x, as_source=True) for x in sources])

    def _port(self, value: Array, as_source: bool) -> Port:
        return Port(getattr(value, "shape", ()), dtype_of(value), self._nodes(value, as_source))

    def _absent_tapes(self, targets: Sequence[Array]) -> Recorders:
        """The placeholders of other tapes that saw the targets, but have left their blocks."""
        nodes = (x._node for x in targets if type(x) is Tensor and x._node is not None)
        others = {tape for node in nodes for tape in node.recorders} - {self.recorder}
        return tuple(t.placeholder for t in others if t.differentiates and t.placeholder)

    def _nodes(self, value: Array, as_source: bool) -> list[Node]:
        """The nodes of this tape that `value` stands for."""
        if not isinstance(value, Tensor):
            return []
        recording = self.recorder
        entry = recording.watched.get(id(value))
        if type(value) is not Tensor and isinstance(value, Variable):
            if entry is not None and not as_source and not entry[1]:
                recording.has_read(value, Node(value._plain, (recording,)))
            return [] if entry is None else entry[1] if as_source else entry[1][-1:]
        if entry is not None and as_source:
            return entry[1]
        node = value._node
        if node is None or (value._storage is not None and not as_source):
            was_active, recording.active = recording.active, True
            try:
                node = node_of(value)  # a view may have to be read again after a write
            finally:
                recording.active = was_active
        if node is not None and not as_source and recording.missed in node.recorders:
            raise refusal(
                "The target was computed, at least in part, where this tape was not recording: "
                "outside its block, or from a Variable on another thread.",
                "Move that computation into the tape's block.",
                also=ValueError,
            )
        return [node] if node is not None and recording in node.recorders else []

    def answering(self) -> AbstractContextManager[Any]:
        """For the engine: a block that takes derivatives. It spends a tape that answers once."""
        if self.recorder.refusal is not None:
            raise self.recorder.refusal
        if self._persistent:
            return nullcontext()
        self._variables = self._variables_read()
        self.spent, self.recorder.active = True, False
        return closing(self.recorder)

    def _targets(self, target: Any) -> tuple[list[Tensor], Any]:
        self._check_not_spent()
        targets, structure = pytrees.flatten(target, none_is_leaf=True)
        targets = list(map(_numbers_in, targets))
        for leaf in targets:
            if not isinstance(leaf, Tensor | np.ndarray | np.generic | float | int):
                _refuse_target(leaf)
            check_differentiable(leaf, "target")
            self._nodes(leaf, as_source=False)
        refuse_doubts(self.recorder, [x._node for x in targets if type(x) is Tensor])
        return targets, structure

    def _sources(self, sources: Any, unconnected: str) -> tuple[list[Tensor], Any]:
        if unconnected not in ("none", "zero"):
            raise refusal(
                f"unconnected_gradients is {unconnected!r}.",
                'Pass "none" or "zero".',
                also=ValueError,
            )
        leaves, structure = parameters.flatten(sources, _is_not_a_table)
        for leaf in leaves:
            if not isinstance(leaf, Tensor):
                raise refusal(
                    f"A source must be a Tensor or a Variable, not {type(leaf).__name__}.",
                    "Use what tape.watch returns: x = tape.watch(x).",
                    also=TypeError,
                )
            check_differentiable(leaf, "source")
            known = isinstance(leaf, Variable) and self.recorder.reads(leaf)
            if unconnected == "zero" and not known and not self._nodes(leaf, as_source=True):
                raise refusal(
                    "This tape never watched that source, so its gradient is unknown, not zero.",
                    "Call tape.watch on it before it is used.",
                    also=ValueError,
                )
        return leaves, structure

    def _check_not_spent(self) -> None:
        if self.spent:
            raise refusal(
                "This tape has already given a gradient, and has freed its recording.",
                "To ask more than once, make it with GradientTape(persistent=True).",
                also=RuntimeError,
            )

    def _check_recording(self, method: str) -> None:
        if not self.recorder.active:
            raise refusal(
                f"{method} needs a tape that is recording.",
                "Call it inside the tape's `with` block.",
                also=ValueError,
            )


def _new_recording(registry: GradientRegistry, watch_accessed_variables: bool) -> Recording:
    recording = Recording(registry, watch_accessed_variables)
    recording.checks_ties = True
    return recording


def _result(unconnected: str, grad: Array | None, blank: tuple[tuple[int, ...], Any]) -> Any:
    if grad is None:
        leading, like = blank
        return None if unconnected == "none" else wrap(np.zeros(leading + like.shape, like.dtype))
    return grad if isinstance(grad, Tensor) else wrap(grad)


def _missed_by(absent: Recorders, grad: Tensor | None) -> Tensor | None:
    """`grad`, marked so that those tapes refuse to differentiate it, not take it for a constant."""
    if grad is not None and absent:
        attach(grad := duplicate(grad), absent)
    return grad


def _is_not_a_table(source: Any) -> bool:
    """A tape knows a source by its Tensor, and a table holds none of its own."""
    if not parameters.is_dataclass(source):
        raise refusal(
            f"A {source.__class__.__name__} cannot be a source of a GradientTape.",
            "Use ad.grad; or watch its plain numbers, and build it from those.",
            also=TypeError,
        )
    return True


def _numbers_in(target: Any) -> Any:
    """A stand-in, as for a matrix or a quantity, is differentiated by its numbers."""
    return target.__numbers__() if hasattr(type(target), "__numbers__") else lift_numbers(target)


def _refuse_target(target: Any) -> NoReturn:
    raise refusal(
        f"A target must be a Tensor, not {type(target).__name__}.",
        "Pass a result that was computed inside the tape's block.",
        also=TypeError,
    )


def _refuse_write_under_watched_view(recording: Recording) -> None:
    if recording.active:
        raise refusal(
            "This writes to an array of which the tape watches only a view.",
            "Watch the whole array, or a copy of the view.",
        )
