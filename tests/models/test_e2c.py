import hypothesis
import hypothesis.strategies as st
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from dreamray.core.layout import Layout
from dreamray.core.protocols import Gaussian
from dreamray.models.e2c import E2c, E2cConfig, Local, transition_kl


@hypothesis.given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 3), st.booleans())
def test_the_closed_form_kl_equals_the_dense_one(seed, size, actions, noisy):
    torch.manual_seed(seed)
    v, r, o, mean, std, next_mean, next_std = torch.randn(7, 4, size, dtype=torch.float64)
    b, action = torch.randn(4, size, actions).double(), torch.randn(4, actions).double()
    noise = torch.rand(size).double() * noisy
    a = torch.eye(size) + v[:, :, None] * r[:, None]
    moved = MultivariateNormal(
        (a @ mean[..., None] + b @ action[..., None])[..., 0] + o,
        a @ (2 * std).exp().diag_embed() @ a.mT + noise.square().diag(),
    )
    dense = kl_divergence(moved, MultivariateNormal(next_mean, (2 * next_std).exp().diag_embed()))
    now, after = Gaussian(mean, std.exp()), Gaussian(next_mean, next_std.exp())
    torch.testing.assert_close(transition_kl(Local(v, r, b, o), now, action, after, noise if noisy else None), dense)


def bent_model(**settings):
    torch.manual_seed(0)
    model = E2c(Layout(continuous=3), 2, E2cConfig(**settings)).requires_grad_(False)
    model.transition[-1].weight.normal_(std=0.1)
    return model, {"z": torch.randn(5, 3) / 2}, torch.randn(5, 2) / 2


def test_finite_differences_equal_autograd_and_the_matrices_are_of_rank_one():
    model, state, action = bent_model()
    step = torch.func.jacrev(lambda z, u: model.expect({"z": z[None]}, u[None])["z"][0], argnums=(0, 1))
    exact = torch.cat(torch.vmap(step)(state["z"], action), dim=2)
    torch.testing.assert_close(model.jacobians(state, action), exact, atol=1e-3, rtol=0)
    a, b = model.matrices(state, action).split([3, 2], dim=2)
    assert (torch.linalg.matrix_rank(a - torch.eye(3), atol=1e-5) == 1).all()
    torch.testing.assert_close(b, exact[..., 3:])


@pytest.mark.parametrize("noise", ["zero", "learned"])
def test_only_system_noise_makes_dreams_differ(noise):
    model, state, action = bent_model(system_noise=noise)
    dreamed = model.imagine(state, action, torch.ones(5, 3), 1.0).state["z"]
    assert torch.equal(dreamed, model.expect(state, action)["z"]) == (noise == "zero")
