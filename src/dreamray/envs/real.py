"""Real envs as a World."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Ending, Episode, Outcome
from dreamray.core.errors import RunError
from dreamray.core.protocols import State, Step
from dreamray.core.seeds import first_luck
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import with_prefix
from dreamray.envs.actions import Actions
from dreamray.envs.observations import Observations
from dreamray.envs.pool import EnvPool


@dataclass
class _Game:
    """One episode in progress. Unless it is recorded, only the newest observation is kept."""

    env: gym.Env
    obs: list[dict[str, np.ndarray]]
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    real_steps: int = 0
    ending: Ending | None = None


class RealWorld:
    """The state holds the observation under `obs.*`. An episode is cut after `allowance` raw steps."""

    def __init__(self, pool: EnvPool, spec: EnvSpec, allowance: int | None = None, record: bool = False) -> None:
        self._pool = pool
        self._config = pool.config
        self._allowance = min(allowance or self._config.step_limit, self._config.step_limit)
        self._record = record
        self._observations = Observations(spec, pool.config)
        self._actions = Actions(spec.action)
        self._games: dict[int, _Game] = {}
        self.real_steps = 0

    def reset(self, seeds: Sequence[int]) -> State:
        """Given a seed for each episode that has ended, the others go on."""
        ended = [number for number, game in self._games.items() if game.ending]
        numbers = ended if len(ended) == len(seeds) else list(range(len(seeds)))
        envs = self._pool.envs(numbers[-1] + 1)
        for number, seed in zip(numbers, seeds, strict=True):
            obs = self._pool.call(_reset, envs[number], seed, slow=True)
            self._games[number] = _Game(envs[number], [self._observations.to_model(obs)])
        games = [self._games[number] for number in numbers]
        return _state(games, torch.tensor(numbers), torch.from_numpy(first_luck(seeds)))

    def step(self, state: State, action: Tensor) -> Step:
        games = [self._games[number] for number in state["game"].tolist()]
        actions = action.numpy()
        rewards = [
            0.0 if game.ending else self._advance(game, action, raw_action)
            for game, action, raw_action in zip(games, actions, self._actions.to_raw(actions), strict=True)
        ]
        terminated = torch.tensor([float(game.ending == "terminated") for game in games])
        return Step(_state(games, state["game"], state["luck"] + 1), torch.tensor(rewards), terminated)

    def stopped(self, state: State) -> Tensor:
        return torch.tensor([self._games[number].ending is not None for number in state["game"].tolist()])

    def outcomes(self) -> list[Outcome]:
        games = self._games.values()
        return [Outcome(math.fsum(game.rewards), game.real_steps, game.ending or "cut") for game in games]

    def episodes(self) -> list[Episode]:
        return [
            Episode(
                obs={key: np.stack([obs[key] for obs in game.obs]) for key in game.obs[0]},
                action=np.stack(game.actions),
                reward=np.array(game.rewards, np.float32),
                ending=game.ending or "cut",
                has_last_obs=getattr(game.env, "has_last_obs", True),
            )
            for game in self._games.values()
            if game.actions
        ]

    def _advance(self, game: _Game, action: np.ndarray, raw_action: Any) -> float:
        times = min(self._config.action_repeat, self._allowance - game.real_steps)
        obs, reward, terminated, truncated, played = self._pool.call(_hold, game.env, raw_action, times)
        if not math.isfinite(reward):
            raise RunError(f"the env's reward is {reward} at step {game.real_steps + played} of an episode")
        game.real_steps += played
        self.real_steps += played
        game.rewards.append(float(reward))
        # Some envs set both flags at their time limit, and a time limit must never be learned as a death.
        if truncated:
            game.ending = "truncated"
        elif terminated:
            game.ending = "terminated"
        elif game.real_steps >= self._allowance:
            game.ending = "truncated" if game.real_steps >= self._config.step_limit else "cut"
        if self._record:
            game.actions.append(action.copy())
        else:
            game.obs.clear()
        game.obs.append(self._observations.to_model(obs))
        return game.rewards[-1]


def _reset(env: gym.Env, seed: int) -> Any:
    obs, _ = env.reset(seed=seed)
    return obs


def _hold(env: Any, action: Any, times: int) -> tuple[Any, SupportsFloat, bool, bool, int]:
    """Repeat an action. Returns the last observation, the summed reward, both flags and the steps played."""
    if getattr(env, "can_hold", False):
        return env.hold(action, times)
    total = 0.0
    for played in range(1, times + 1):  # noqa: B007
        obs, reward, terminated, truncated, _ = env.step(action)
        total += np.asarray(reward).item()
        if terminated or truncated:
            break
    return obs, total, terminated, truncated, played


def _state(games: list[_Game], numbers: Tensor, luck: Tensor) -> State:
    obs = {key: torch.from_numpy(np.array([game.obs[-1][key] for game in games])) for key in games[0].obs[-1]}
    return {**with_prefix("obs", obs), "game": numbers, "luck": luck}
