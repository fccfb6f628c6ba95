"""Random programs of views and writes give NumPy's values and derivatives on a device."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, given, settings

import autodiff as ad
from tests.fuzz.oracle import Undecided, check
from tests.fuzz.programs import programs


@pytest.mark.parametrize("name", ["strict", "stand_in"])
def test_random_programs_agree_with_numpy(name, request):
    device = request.getfixturevalue(name)

    @settings(
        max_examples=15,
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def run(program):
        with suppress(Undecided), ad.devices.use(device):
            check(program)

    run()
