"""docs/supported.md is up to date, and what it lists as refused is refused."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from tests.refused import REFUSED

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", REFUSED, ids=repr)
def test_a_listed_refusal_is_an_autodiff_error(case):
    with pytest.raises(ad.AutodiffError):
        result, pullback = ad.vjp(case.function, *case.draw(np.random.default_rng(0)))
        pullback(result)


def test_the_page_is_up_to_date():
    generator = runpy.run_path(str(DOCS / "generate_supported.py"))
    page = (DOCS / "supported.md").read_text()
    if generator["VERSIONS"] not in page:
        pytest.skip("the page lists the names of other releases")
    assert page == generator["page"](), "Run python docs/generate_supported.py"
