"""Random programs of views, writes and branches, against NumPy and differences."""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.fuzz.batches import COMPILED_EVERY, in_batches
from tests.fuzz.oracle import Undecided, check, failure, reduced
from tests.fuzz.programs import programs


@in_batches(100)
def test_random_programs_agree_with_numpy(batch, size):
    tally = Counter()
    failed = []

    @seed(batch)
    @settings(
        max_examples=size,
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
