import math

import pytest
import torch
from torch import distributions

from dreamray.models.mixture import Mixture


@pytest.mark.parametrize("joint", [False, True])
def test_likelihood_equals_torch_distributions(joint):
    torch.manual_seed(0)
    mixture = Mixture(size=4, components=3, joint=joint)
    output, target = torch.randn(5, mixture.output_size).clamp(max=2), torch.randn(5, 4)
    logits, mean, log_std = mixture.split(output)
    if joint:
        parts = distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)
        expected = distributions.MixtureSameFamily(distributions.Categorical(logits=logits[..., 0]), parts).log_prob(
            target
        )
    else:
        parts = distributions.Normal(mean.mT, log_std.mT.exp())
        expected = (
            distributions.MixtureSameFamily(distributions.Categorical(logits=logits.mT), parts).log_prob(target).sum(1)
        )
    torch.testing.assert_close(mixture.negative_log_likelihood(output, target), -expected / 4)


@pytest.mark.parametrize("temperature", [0.25, 1.0, 2.0])
def test_temperature_divides_the_logits_and_multiplies_the_variance(temperature):
    torch.manual_seed(0)
    mixture = Mixture(size=1, components=2, joint=False)
    output = torch.tensor([[0.0, 0.5, -50.0, 50.0, 0.0, 0.0]]).repeat(40_000, 1)
    noise = mixture.shape_noise(torch.rand(40_000, mixture.noise_size).clamp(min=1e-7))
    samples = mixture.sample(output, noise, temperature)
    assert (samples > 0).numpy().mean() == pytest.approx(1 / (1 + math.exp(-0.5 / temperature)), abs=0.01)
    assert samples[samples > 0].var().item() == pytest.approx(temperature, rel=0.04)


def test_tied_components_are_not_added_up():
    mixture = Mixture(size=1, components=3, joint=False)
    output = torch.tensor([[0.0, 0, 0, 5, 6, 7, 0, 0, 0]])
    assert mixture.sample(output, torch.zeros(1, mixture.noise_size), 0.0).item() == 5
