"""Real models train as they do in PyTorch. Slow, so it is part of `bench/run --check`."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import timm
import torch

import porcini
from bench.measure import relative_error
from bench.train import REFERENCE, loss_difference
from bench.train_jobs import JOBS, LEARNERS
from examples import finetune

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


def finetuned_by_pytorch(course):
    """The example's recipe, from the same new head."""
    network = timm.create_model(finetune.PRETRAINED, pretrained=True, num_classes=finetune.CLASSES)
    start = finetune.new_trainer(len(course)).parameters
    network.fc.load_state_dict({part: torch.tensor(start[f"fc.{part}"]) for part in ("weight", "bias")})
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    rising = np.arange(1, finetune.WARMUP + 1) / finetune.WARMUP
    falling = (1 + np.cos(np.linspace(0, np.pi, len(course) - finetune.WARMUP, endpoint=False))) / 2
    for (images, labels), factor in zip(course, [*rising, *falling], strict=True):
        optimizer.param_groups[0]["lr"] = finetune.LR * float(factor)
        torch.nn.functional.cross_entropy(network(torch.tensor(images)), torch.tensor(labels)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return network.eval().requires_grad_(False)


def test_the_example_reaches_pytorchs_accuracy_and_runs_in_onnxruntime(tmp_path):
    path, (training, (images, labels)) = tmp_path / "digits.onnx", finetune.digits()
    subprocess.run([sys.executable, finetune.__file__, path], check=True)
    (logits,) = onnxruntime.InferenceSession(path).run(None, {"image": images})
    assert relative_error([porcini.load(path).run({"image": images})["logits"]], [logits]) <= 1e-4

    expected = finetuned_by_pytorch(finetune.batches(training))(torch.tensor(images)).numpy()
    ours, theirs = (np.mean(scores.argmax(axis=1) == labels) for scores in (logits, expected))
    print(f"Held-out accuracy: Porcini {ours:.1%}, PyTorch {theirs:.1%}")
    assert theirs > 0.95
    assert ours >= theirs - 0.015  # Five images. Rounding alone sends two runs down different paths.
