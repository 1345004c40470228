"""Real models train as they do in PyTorch. Slow, so it is part of `bench/run --check`."""

import pytest

from bench.train import REFERENCE, loss_difference
from bench.train_jobs import JOBS, LEARNERS

TOLERANCE = 2e-4
THREADS = 2


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_losses_track_pytorch(job):
    def losses(engine):
        step, batches = LEARNERS[engine].start(job, THREADS), job.batches()
        return [step(*batch) for batch in [*batches, batches[0]]]

    ours, reference = losses("porcini"), losses(REFERENCE)
    assert loss_difference(ours, reference) <= TOLERANCE
    # The first batch came back at the end. A trainer that learnt nothing would have failed there.
    assert loss_difference(reference[:1], reference[-1:]) > 5 * TOLERANCE
