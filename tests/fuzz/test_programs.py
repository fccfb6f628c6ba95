"""Random programs in seeded batches, which pytest-xdist can share out.

FUZZ_PROGRAMS sets how many run, and FUZZ_SEED the first batch's seed.
"""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.fuzz.oracle import Undecided, check, failure, reduced
from tests.fuzz.programs import programs

BATCH = 100
COMPILED_EVERY = 20  # compiling costs many times as much as the other checks
FIRST = int(os.environ.get("FUZZ_SEED", 0))
BATCHES = -(-int(os.environ.get("FUZZ_PROGRAMS", 100)) // BATCH)


@pytest.mark.parametrize("batch", range(FIRST, FIRST + BATCHES))
def test_random_programs_agree_with_numpy(batch):
    tally = Counter()
    failed = []

    @seed(batch)
    @settings(
        max_examples=BATCH,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # `reduced` shrinks by whole statements, which is much faster
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def run(program):
        tally["run"] += 1
        compiled = tally["run"] % COMPILED_EVERY == 0
        try:
            check(program, compiled)
        except Undecided:
            tally["undecided"] += 1
        except Exception:
            failed.append((program, compiled))

    run()
    if failed:
        program, compiled = failed[0]
        program = reduced(program, compiled)
        message = f"{len(failed)} of {tally['run']} programs failed. The first:\n{program}"
        raise AssertionError(message) from failure(program, compiled)
    assert tally["undecided"] < tally["run"] / 4
