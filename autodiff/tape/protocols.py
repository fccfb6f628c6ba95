"""What the tape and the overloads may ask of the rooms above them, which fill `context`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, Protocol

from autodiff.tape.node import Node, Nodes
from autodiff.tape.recorder import Attrs, Recorder, Recorders, Values
from gradients.errors import Site
from gradients.operation import Array, ForwardOperation
from gradients.primitive import Primitive
from gradients.registry import GradientRegistry

if TYPE_CHECKING:
    from autodiff.tape.tensor import Tensor


class Follow(Protocol):
    """`autodiff.follow.follow`: makes a version of a function whose calls are followed."""

    def __call__(self, function: Any, overloads: bool = True) -> Callable[..., Any]: ...


class Follower(Protocol):
    """The call follower of one thread."""

    taint: Any
    """What followed code has made of watched values as text, or None."""

    def resolve(self, callee: Any) -> Any:
        """What followed code calls in the place of `callee`."""

    def source(self, callee: Any) -> Any:
        """A Python function or class, running its own source."""

    def instrument_class(self, cls: type) -> None:
        """From now on, follow the methods of `cls` that Python calls by itself."""

    def as_array(self, value: Any) -> Any:
        """What the `__array__` of an object returns, which may be a Tensor; or else the object."""

    def note_text(self, tensor: Any, digits: Any) -> None:
        """Text or rounded numbers were made of a watched value."""

    def sees_caller(self) -> bool:
        """Whether the code that called into the engine is instrumented."""

    def advice(self) -> str:
        """Why a value could leak here although calls are being followed."""

    # The rest is for the hooks of instrumented code, which find their follower in `context`.

    tracer: Tracer | None
    classes: set[type]
    holders: set[type]
    sourceless: dict[type, tuple[FunctionType, str]]
    intercepting: dict[type, FunctionType]
    resolved: tuple[dict[int, tuple[Any, Any]], ...]

    def instrument(self, function: FunctionType) -> str | None:
        """From now on, follow `function` whoever calls it. Returns why not, if it cannot be."""

    def load(self, owner: Any, name: str) -> Any:
        """`owner.name`, with its class's own `__getattribute__` followed."""

    def operate(self, owner: Any, special: str, *args: Any) -> Any:
        """Run a special method of a library's class. NotImplemented leaves it to Python."""


class Scope(Protocol):
    """The outermost call of a transform."""

    exact: bool
    """Whether a Tensor that is alive when it ends must have leaked."""

    # Where to look for leaked Tensors, and the tapes that may need them after the call.
    roots: list[Any]
    called: dict[FunctionType, None]
    tapes: list[Recorder]

    def search_reachable(self, needs: Callable[[Recorder], bool]) -> None:
        """Put plain values in the place of stored Tensors, unless a recorder `needs` them."""


class Captures:
    """Notices of what followed code does to state from before the call, for a tracer to guard.

    This base class ignores them.
    """

    def attribute(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be loaded."""

    def constant_attribute(self, owner: Any, name: str) -> None:
        """One of our own objects is about to use `owner.name`."""

    def lifted_scalar(self, owner: Any, name: str) -> Tensor | None:
        """The input to use for `owner.name`, if that is a number which keeps changing."""
        return None

    def fields(self, owner: Any, stored: dict[str, Any]) -> dict[str, Any]:
        """All attributes of `owner` are about to be copied. Returns them with floats lifted."""
        return stored

    def store(self, owner: Any, name: str) -> None:
        """`owner.name` is about to be set."""

    def edit(self, container: Any) -> None:
        """An item of `container` is about to be set or deleted."""

    def specialise(self, value: Any) -> None:
        """The identity or the whole state of `value` is about to matter."""

    def specialise_keys(self, value: Any) -> None:
        """The same, but for the values of a mapping."""

    def distinguish(self, value: Any) -> None:
        """The identity of `value` is about to matter, and nothing else about it."""

    def identity(self, value: Any) -> Array | None:
        """`value` is an operand of `is`. If it was made for a captured array, that array."""
        return None

    def instance(self, value: Any, kinds: Any) -> None:
        """`isinstance(value, kinds)` is asked."""

    def listed(self, value: Any) -> None:
        """`dir(value)` is asked."""

    def missing(self, table: Any) -> None:
        """A defaultdict is about to call its factory."""

    def spelled(self, values: Any, by_str: bool = False) -> None:
        """Text is about to be made of `values`."""

    def stepped(self, iterable: Any) -> None:
        """`iterable` is about to be iterated over."""

    def whole(self, value: Any) -> None:
        """Code that is not followed may read anything in `value`."""

    def read(self, values: Any) -> None:
        """Code is about to compute with the plain numbers in `values`."""

    def cached(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """A look-up, as in an `lru_cache`, has given `result`."""

    def function(self, function: FunctionType) -> None:
        """`function` is about to run, or may."""

    def call(self, callee: Any, args: Any, kwargs: Any) -> None:
        """Code that is not followed is about to be called."""

    def exposed(self, value: Any) -> Any:
        """The list or the text that followed code holds a substitute for, or else `value`."""
        return value

    def perform(self, callee: Any, args: Any, kwargs: Any, usual: Callable[..., Any]) -> Any:
        """Make a call of a library by way of `usual`, unless it is an effect to record."""
        return usual(*args, **kwargs)

    def constructor(self, cls: type) -> None:
        """An instance of `cls` is about to be made."""

    def engine(self, callee: Any) -> None:
        """One of our own functions is about to run."""

    def entropy(self) -> None:
        """The system's entropy is being read."""


NO_CAPTURES = Captures()


class MaskedShapes(Protocol):
    """The part of a tracer that lets the length of `x[mask]` vary from call to call."""

    def specialise(self, node: Node | None) -> None:
        """Python has read the shape of `node`, so its length becomes a guard."""

    def length(self, node: Node | None, axes: Sequence[int]) -> Array:
        """The number of entries along these axes, if it varies. Otherwise None."""

    def like(self, node: Node, grad: Array) -> Array:
        """A cotangent of `node`, masked as that is."""


class Loops(Protocol):
    """The part of a tracer that runs loops natively; see `follow.loops`."""

    cursor: Any
    """That of the `for` loop whose next iteration is about to begin."""

    outcome: Any
    """How the last native loop has ended."""

    unrolling: int
    """Positive while something needs to see each operation, as a search for a sparsity pattern."""

    @property
    def has_missed(self) -> bool:
        """Whether a replay of this function has taken another path."""

    def stage(self, frame: FrameType, place: tuple[int, ...], cursor: Any) -> bool:
        """An iteration is about to begin. Returns whether native code has taken its place."""

    def offered(self, function: FunctionType, usual: Callable[..., Any]) -> Callable[..., Any]:
        """What runs in the place of a function of the user's: `usual`, or else native code."""

    def before_change(self, value: Any) -> None:
        """Refuses if `value` is a list or an object of which a native loop has made a copy."""


class Tracer(Protocol):
    """A recorder whose recording will be replayed on other numbers.

    While there is one, no code may take a shortcut that holds only for the present numbers.
    """

    captures: Captures
    loop_depth: int
    loops: Loops | None = None

    @property
    def masked_shapes(self) -> MaskedShapes | None: ...

    def effect(self, reason: str, site: Site | None = None, may_settle: bool = False) -> None:
        """The function does something that a replay would not do; with `may_settle`, just now.

        A second line of `reason` names the way out.
        """

    def cut(self) -> None:
        """An iteration of a loop begins or ends."""

    def retrace(self, op: ForwardOperation | None) -> None:
        """The backward pass is about to run the rule of `op`, or has ended if that is None."""

    def assign(self, variable: Any, value: Array) -> None:
        """A Variable is about to take a new value."""

    def uses_rules(self, registry: GradientRegistry) -> None:
        """A tape with these rules has been opened."""


class Devices(Protocol):
    """Runs operations on the device in use, and moves numbers between it and the host."""

    def run(
        self, primitive: Primitive, nodes: Nodes, values: Values, attrs: Attrs, to: Recorders, /
    ) -> tuple[Any, Recorders]:
        """The result of a primitive, and the recorders that it carries."""

    def write(
        self, primitive: Primitive, nodes: Nodes, values: Values, attrs: Attrs, to: Recorders, /
    ) -> Recorders:
        """Run `setitem` or `add_at`. Returns the recorders that the written array carries."""

    def seed(self, node: Node, seed: Array, /) -> Array:
        """The first cotangent of `node`, on its device."""

    def fetch(self, data: Array, /) -> None:
        """Fill the host's memory of `data` with its numbers."""

    def share(self, data: Array, /) -> None:
        """Keep `data` on the host from now on, because other code holds its memory."""

    def is_away(self, data: Array, /) -> bool:
        """Whether only a device has the numbers of `data`."""

    def copy_saved(self, data: Array, /) -> Array:
        """A copy, made where the numbers are."""

    def alone_track(self, operands: Values, /) -> bool:
        """Whether nothing but devices records these values."""

    def brought_back(self, tensor: Tensor, /) -> Array:
        """The plain value, for the caller to keep, unless a tape or `jit` needs the Tensor."""
