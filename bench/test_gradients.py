"""Real models' gradients agree with PyTorch's. Slow, so it is part of `bench/run --check`."""

import numpy as np
import pytest
import torch
import transformers

import porcini
from bench.measure import relative_error
from bench.models import MODELS, SEED, WIDE, image, typed_tokens
from bench.train_sources import folded

TOLERANCE = 1e-3

NETWORKS = {
    "resnet18": lambda: folded("resnet18.a1_in1k"),
    "mobilenetv2": lambda: folded("mobilenetv2_100.ra_in1k"),
    "minilm-16": lambda: transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
    "vit": lambda: transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"),
}


def is_near(own, weight):
    return np.linalg.norm(own - weight) <= 1e-5 * np.linalg.norm(weight) + 1e-7


def twins_gradient(weight, network):
    """An export renames, transposes and merges weights, so they are matched by their elements."""
    pairs = [(own.detach().numpy(), own.grad.numpy()) for own in network.parameters() if own.grad is not None]
    pairs += [(own.T, gradient.T) for own, gradient in pairs if own.ndim == 2]
    alike = [
        (own, gradient)
        for own, gradient in pairs
        if own.shape == weight.shape and abs(own.flat[0] - weight.flat[0]) < 1e-2
    ]
    twins = [gradient for own, gradient in alike if is_near(own, weight)]
    assert twins, f"no weight of PyTorch's is like this one of {weight.shape}"
    return sum(twins)


@pytest.mark.parametrize("name", NETWORKS)
def test_agrees_with_pytorch(name):
    # In f32 PyTorch's rounding moves an activation of resnet18 across a kink, and it ends 1.8e-3 from itself in f64.
    model, network = porcini.load(MODELS[name].fetch()), NETWORKS[name]().eval().double().requires_grad_()
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding):
            module.padding_idx = None  # PyTorch would withhold that row's gradient.
    inputs = typed_tokens(16, 9) if name.startswith("minilm") else image()
    tensors = {key: torch.tensor(x) for key, x in inputs.items()}
    tensors |= {key: x.double().requires_grad_() for key, x in tensors.items() if x.is_floating_point()}
    output = network(**tensors)[0] if isinstance(network, transformers.PreTrainedModel) else network(*tensors.values())
    cotangent = np.random.default_rng(SEED).standard_normal(output.shape, dtype=np.float32)
    output.backward(torch.from_numpy(cotangent).double())

    actual, weights = model.vjp(inputs, {model.outputs[0].name: cotangent}), model.parameters
    expected = {
        key: tensors[key].grad.numpy() if key in inputs else twins_gradient(weights[key], network) for key in actual
    }
    expected = {key: gradient.astype(np.float32) for key, gradient in expected.items()}
    # A softmax ignores its keys' bias, whose gradient is therefore rounding error alone.
    errors = {key: relative_error([actual[key]], [expected[key]]) for key in actual if not is_noise(expected, key)}
    print(f"{name}: {len(errors)} of {len(actual)} tensors, at worst {max(errors.values()):.1e}")
    assert {key: error for key, error in errors.items() if not error <= TOLERANCE} == {}
    assert not [key for key in actual if key not in errors and not is_noise(actual, key)]


def is_noise(gradients, key):
    return np.abs(gradients[key]).max() < 1e-6 * max(np.abs(own).max() for own in gradients.values())


@pytest.mark.parametrize("name", WIDE)
def test_other_families_have_finite_gradients(name):
    model, inputs = porcini.load(MODELS[name].fetch()), MODELS[name].inputs()
    output, y = next(iter(model.run(inputs).items()))
    gradients = model.vjp(inputs, {output: np.random.default_rng(SEED).standard_normal(y.shape, dtype=np.float32)})
    assert [key for key, gradient in gradients.items() if not np.isfinite(gradient).all()] == []
    assert any(gradient.any() for gradient in gradients.values())
