"""The refusal that tracing to a Program raises."""

from typing import NoReturn

from autodiff.tape.context import remembered
from gradients.errors import refusal


def unsupported(what: str, way_out: str) -> NoReturn:
    raise remembered(refusal(f"{what} cannot be differentiated.", way_out))
