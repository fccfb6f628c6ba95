"""What a replay returns instead of a result."""

from typing import NamedTuple

from gradients.errors import Site


class Miss(NamedTuple):
    """A `guard` on the arguments or on outside state failed, or a check in the table at `site`.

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
