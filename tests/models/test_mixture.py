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


@pytest.mark.parametrize(("components", "joint"), [(1, False), (4, False), (4, True)])
def test_a_sample_equals_the_plain_one(components, joint):
    torch.manual_seed(0)
    mixture = Mixture(size=5, components=components, joint=joint)
    output, noise = 3 * torch.randn(50, mixture.output_size), torch.randn(50, mixture.noise_size)
    logits, mean, log_std = mixture.split(output)
    chosen = (logits + 0.7 * noise[:, :-5].view_as(logits)).argmax(1, keepdim=True)
    mean, std = (each.take_along_dim(chosen, 1)[:, 0] for each in (mean, log_std.clamp(-5, 2).exp()))
    torch.testing.assert_close(mixture.sample(output, noise, 0.7), mean + std * math.sqrt(0.7) * noise[:, -5:])


def test_a_hopeless_component_leaves_no_subnormal_gradient():
    # At these distances the second component is 70 to 110 nats behind the first.
    output = torch.zeros(50, 6).index_copy(1, torch.tensor([3]), torch.linspace(12, 15, 50)[:, None]).requires_grad_()
    Mixture(1, 2, True).negative_log_likelihood(output, torch.zeros(50, 1)).sum().backward()
    sizes = output.grad.abs()
    assert sizes[sizes > 0].min() >= torch.finfo().tiny


def test_tied_components_are_not_added_up():
    mixture = Mixture(size=1, components=3, joint=False)
    output = torch.tensor([[0.0, 0, 0, 5, 6, 7, 0, 0, 0]])
    assert mixture.sample(output, torch.zeros(1, mixture.noise_size), 0.0).item() == 5
