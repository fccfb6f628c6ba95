"""The table of cases gives the CPU's values and derivatives on a device."""

import numpy as np
import pytest

import autodiff as ad
from tests.cases import all_cases
from tests.test_cases import assert_close, copies, flat, floats, loss_of, noise_like

CASES = all_cases()
pytestmark = pytest.mark.filterwarnings(
    "ignore::numpy.exceptions.ComplexWarning", "ignore:The result does not depend"
)


def compare(case, device, second_order=False):
    rng = np.random.default_rng(0)
    dtype = case.dtypes[:2][-1]  # complex if the case allows it, or else single precision
    args = case.draw(rng, dtype)
    loss = loss_of(case, noise_like(rng, floats(case.function(*copies(args)))))
    direction = noise_like(rng, args)

    def results():
        found = flat(ad.value_and_grad(loss)(copies(args)))
        if second_order and case.order == 2:
            found += ad.hvp(loss)(copies(args), direction)
        return found

    expected = results()
    with ad.devices.use(device):
        found = results()
    assert_close(found, expected, max(case.rtol, 1e-4 if dtype is np.float32 else 1e-10))


@pytest.mark.parametrize("case", CASES[::15], ids=repr)
def test_on_strict_arrays(case, strict):
    compare(case, strict)


@pytest.mark.parametrize("case", CASES[1::40], ids=repr)
def test_twice_on_the_stand_in_for_cupy(case, stand_in):
    compare(case, stand_in, second_order=True)
