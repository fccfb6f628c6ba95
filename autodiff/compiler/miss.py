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

    @property
    def way_out(self) -> str:
        """What to do if this happens at every call."""
        if self.site is None:
            return "Pass numbers that change as arguments or in arrays, and keep shapes the same."
        if self.length:
            return "Keep all entries, and weight them with the mask."
        return "Choose with np.where instead of `if`, and index arrays rather than lists."
