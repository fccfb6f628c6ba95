"""`Miss`: why a replay does not fit a call."""

from typing import NamedTuple

from gradients.errors import Site


class Miss(NamedTuple):
    """What a replay returns when a `guard` has failed, or a check in the table at `site`.

    With neither, the first replay disagreed with its recording.
    """

    guard: str | None = None
    site: Site | None = None
    length: bool = False  # the check was on how many entries a mask selects

    @property
    def reason(self) -> str:
        if self.site is None:
            return f"{self.guard} changed"
        return "the length of a selection changed" if self.length else "it took another path"
