"""An overload's signature beside the installed library's, which may be another release.

A release may insert a parameter, reorder two, or change a default. Where the signatures differ,
a call is read as the library reads it, and reaches the overload by name. Options that only
permit the library to work in another way, such as `overwrite_a`, are dropped on the way.
"""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_PERMISSION = re.compile(r"overwrite_\w+|workers|lwork")


class Signatures:
    """The library's signature and the overload's, with their parameters paired.

    Parameters pair by name. Where the name cannot matter they pair by position: `self`, one that
    is positional only on either side, and a required one of a public function, which may be
    renamed but keeps its meaning.
    """

    def __init__(self, library: Signature, own: Signature, is_public: bool) -> None:
        self.library, self.own = library, own
        theirs, ours = library.parameters, own.parameters
        self.own_name = {name: name for name in theirs if name in ours}
        self.dropped = {name for name in theirs.keys() - ours.keys() if _PERMISSION.fullmatch(name)}
        places = [p for p in _positional(library) if p.name not in self.dropped]
        self.by_position = list(zip(places, _positional(own)))
        for their, our in self.by_position:
            renamed = their.name not in ours and our.name not in theirs
            required = their.default is our.default is Parameter.empty
            if _is_nameless(their) or _is_nameless(our) or (is_public and renamed and required):
                self.own_name[their.name] = our.name
        self.other_defaults = {
            name: theirs[name].default
            for name, own_name in self.own_name.items()
            if _are_different(theirs[name].default, ours[own_name].default)
        }

    def differences(self) -> list[str]:
        """How the overload would misread or reject a call that uses only its own parameters."""
        found = [f"{name} defaults to {value!r}" for name, value in self.other_defaults.items()]
        for their, our in self.by_position:
            if their.name != our.name and not (_is_nameless(their) or _is_nameless(our)):
                found.append(f"{their.name} is in the place of {our.name}")
        for name, own_name in self.own_name.items():
            their, our = self.library.parameters[name], self.own.parameters[own_name]
            if their.kind in _POSITIONAL and our.kind is Parameter.KEYWORD_ONLY:
                found.append(f"{name} may be given by position")
        return found

    def translate(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The arguments of a call of the library's function, as the overload takes them."""
        given = self.other_defaults | self.library.bind(*args, **kwargs).arguments
        takes_rest = any(p.kind is p.VAR_POSITIONAL for p in self.own.parameters.values())
        by_position = {p.name for p in _positional(self.library)[: len(args)]}
        named: dict[str, Any] = {}
        rest: list[Any] = []
        for name, parameter in self.library.parameters.items():
            if name not in given or name in self.dropped:
                continue
            value = given[name]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                rest += value
            elif parameter.kind is Parameter.VAR_KEYWORD:
                named |= value
            elif name in self.own_name:
                named[self.own_name[name]] = value
            elif takes_rest and name in by_position:
                rest.append(value)
            elif value is not parameter.default:
                named[name] = value  # unknown to the overload, which is then refused
        leading: list[Any] = []
        for parameter in _positional(self.own):
            if parameter.name not in named:
                # The rest must not slide into the gap. Under these names the call is refused.
                return tuple(leading), named | {f"argument {n}": x for n, x in enumerate(rest)}
            leading.append(named.pop(parameter.name))
        return (*leading, *rest), named


def translator(
    original: Any, function: Callable[..., Any], is_public: bool
) -> Callable[..., Arguments] | None:
    """What turns arguments for `original` into arguments for `function`, if they differ."""
    source = inspect.unwrap(original.__init__ if inspect.isclass(original) else original)  # type: ignore[misc]
    if not hasattr(source, "__code__"):  # a C function's signature is a sketch, and slow to parse
        return None
    try:
        pair = Signatures(inspect.signature(original), inspect.signature(function), is_public)
    except ValueError:
        return None
    if pair.differences():
        return pair.translate
    names, dropped = [p.name for p in _positional(pair.library)], pair.dropped

    def translate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        fits = dropped.isdisjoint(kwargs) and dropped.isdisjoint(names[: len(args)])
        return (args, kwargs) if fits else pair.translate(args, kwargs)

    return translate if dropped else None


def _positional(signature: Signature) -> list[Parameter]:
    return [p for p in signature.parameters.values() if p.kind in _POSITIONAL]


def _is_nameless(parameter: Parameter) -> bool:
    return parameter.kind is Parameter.POSITIONAL_ONLY or parameter.name == "self"


def _are_different(their_default: Any, our_default: Any) -> bool:
    """Whether two defaults differ. A sentinel for "not given" differs from none."""
    theirs, ours = (tuple(x) if type(x) is list else x for x in (their_default, our_default))
    is_literal = isinstance(theirs, int | float | complex | str | tuple | None)
    return is_literal and ours is not Parameter.empty and theirs is not ours and theirs != ours
