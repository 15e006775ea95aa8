"""The fastest peer: a generation of linear controllers in an MDN-RNN's dream, as one jitted JAX loop.

It takes an agent's own weights. The gates are one product, an episode's noise is shared by all candidates, and the
loop stops when every row has ended. Needs `pip install jax`.
"""

import os
from collections.abc import Callable

import numpy as np

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax
import torch
from jax import numpy as jnp

from dreamray.agents.agent import Agent
from dreamray.agents.rollout import MIN_SURVIVAL
from dreamray.core.protocols import State
from dreamray.core.spaces import DiscreteSpec


def generation(agent: Agent, weights: torch.Tensor, starts: State, horizon: int) -> Callable[[], np.ndarray]:
    """A call gives the returns `[candidates, starts]`."""
    model, config, temperature = agent.dynamics, agent.config.dynamics, agent.temperature
    own = {key: value.numpy() for key, value in model.state_dict().items()}
    own["gates.weight"] = np.concatenate([own.pop("lstm.weight_ih_l0"), own.pop("lstm.weight_hh_l0")], axis=1)
    own["gates.bias"] = own.pop("lstm.bias_ih_l0") + own.pop("lstm.bias_hh_l0")
    own = {key: jnp.asarray(value.T if key.endswith("weight") else value) for key, value in own.items()}
    [(matrix, bias)] = agent.controller.layers(weights)
    candidates, episodes, size, components = len(weights), *starts["z"].shape, config.mixtures
    is_discrete, order = (
        isinstance(agent.config.spec.action, DiscreteSpec),
        agent.config.controller.action_order,
    )

    def play(own, matrix, bias, first):
        def layer(name, inputs):
            flat = inputs.reshape(candidates * episodes, -1) @ own[f"{name}.weight"] + own[f"{name}.bias"]
            return flat.reshape(candidates, episodes, -1)

        def step(carry):
            age, z, h, c, survival, returns = carry
            seen = {"z": z, "h": h, "c": c.clip(-3, 3)}
            action = jnp.tanh(jnp.concatenate([seen[key] for key in config.features], -1) @ matrix + bias)
            if is_discrete:
                band = ((action[..., 0] + 1) * len(order) / 2).astype(int).clip(0, len(order) - 1)
                action = jax.nn.one_hot(jnp.array(order)[band], len(order))
            stem = jax.nn.relu6(layer("stem.0", z)) if config.stem else z
            write, keep, candidate, show = jnp.split(layer("gates", jnp.concatenate([stem, action, h], -1)), 4, -1)
            c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
            for_mixture = for_outcome = h = jax.nn.sigmoid(show) * jnp.tanh(c)
            if config.head:
                units = jax.nn.relu6(layer("head", jnp.concatenate([z, action, h], -1)))
                for_mixture, for_outcome = jnp.split(units, [config.head], -1)
            cuts = [model.mixture.logit_count, model.mixture.logit_count + components * size]
            parts = jnp.split(layer("mixture_output", for_mixture), cuts, -1)
            logits, mean, log_std = (part.reshape(candidates, episodes, components, -1) for part in parts)
            choice_key, offset_key = jax.random.split(jax.random.fold_in(jax.random.key(0), age))
            scores = logits + temperature * jax.random.gumbel(choice_key, logits.shape[1:])
            # Unrolled, the choice fuses into one pass; argmax and a gather are slower.
            best, centre, width = scores[:, :, 0], mean[:, :, 0], log_std[:, :, 0]
            for other in range(1, components):
                wins = scores[:, :, other] > best
                best = jnp.maximum(best, scores[:, :, other])
                centre, width = jnp.where(wins, mean[:, :, other], centre), jnp.where(wins, log_std[:, :, other], width)
            offset = temperature**0.5 * jax.random.normal(offset_key, (episodes, size))
            z = (z + (centre + jnp.exp(width.clip(-5, 2)) * offset) * own["change_scale"]).clip(*own["code_range"])
            outcome = layer("outcome_output", for_outcome)
            rewards = (outcome[..., ::2] * own["reward_scale"] + own["reward_centre"]).clip(*own["reward_range"])
            p_end = jax.nn.sigmoid(outcome[..., 1])
            returns += survival * ((1 - p_end) * rewards[..., 0] + p_end * rewards[..., 1])
            survival *= 1 - p_end
            return age + 1, z, h, c, jnp.where(survival < MIN_SURVIVAL, 0, survival), returns

        states = [jnp.broadcast_to(first[key], (candidates, *first[key].shape)) for key in "zhc"]
        carry = (0, *states, jnp.ones((candidates, episodes)), jnp.zeros((candidates, episodes)))
        return jax.lax.while_loop(lambda carry: (carry[0] < horizon) & carry[4].any(), step, carry)[-1]

    jitted, first = jax.jit(play), {key: jnp.asarray(value.numpy()) for key, value in starts.items()}
    matrix, bias = jnp.asarray(matrix.mT.numpy()), jnp.asarray(bias.mT.numpy())
    return lambda: np.asarray(jitted(own, matrix, bias, first))
