"""Real envs as a World."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Ending, Episode, Outcome
from dreamray.core.errors import InputError, RunError
from dreamray.core.protocols import State, Step
from dreamray.core.seeds import first_luck
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import with_prefix
from dreamray.envs import api
from dreamray.envs.actions import Actions
from dreamray.envs.doom import is_doom
from dreamray.envs.observations import Observations
from dreamray.envs.pool import EnvPool

# The label that holds an env's own `state`, for the report's probes.
TRUE_STATE = "true_state"
_MOST_STATE_NUMBERS = 32


@dataclass(frozen=True)
class Bounds:
    """How collected episodes are begun and cut. Steps are raw."""

    reset_options: dict[str, Any] | None = None
    episode_steps: int | None = None
    idle_steps: int | None = None


WHOLE = Bounds()


@dataclass
class _Game:
    """One episode in progress. Unless it is recorded, only the newest observation is kept."""

    env: gym.Env
    obs: list[dict[str, np.ndarray]]
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    labels: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)  # by frame
    real_steps: int = 0
    last_paid: int = 0
    ending: Ending | None = None
    success: bool | None = None
    has_last_obs: bool = True


class RealWorld:
    """The state holds the observation under `obs.*`. An episode is cut after `allowance` raw steps.

    `with_goals` adds `goal.*` to a first state, if the env's resets give an `info["goal"]`.
    """

    def __init__(
        self,
        pool: EnvPool,
        spec: EnvSpec,
        allowance: int | None = None,
        record: bool = False,
        bounds: Bounds = WHOLE,
        with_goals: bool = False,
    ) -> None:
        self._pool, self._bounds, self._with_goals = pool, bounds, with_goals
        self._config = pool.config
        self._allowance = min(filter(None, (allowance, bounds.episode_steps, self._config.step_limit)))
        self._record = record
        self._observations = Observations(spec)
        self._actions = Actions(spec.action)
        self._games: dict[int, _Game] = {}
        self._idle: list[int] = []
        self.real_steps = self._state_size = 0

    def reset(self, seeds: Sequence[int]) -> State:
        """Given a seed for each episode that sat out the last step, the others go on."""
        numbers = self._idle if len(self._idle) == len(seeds) else list(range(len(seeds)))
        envs, goals = self._pool.envs(numbers[-1] + 1), []
        for number, seed in zip(numbers, seeds, strict=True):
            obs, info = self._pool.call(api.reset, envs[number], seed, self._bounds.reset_options, slow=True)
            self._games[number] = _Game(envs[number], [self._observations.to_model(obs)])
            self._note_labels(self._games[number], info)
            goals += [_goal_in(info, self._observations)] if self._with_goals and "goal" in info else []
        games = [self._games[number] for number in numbers]
        state = _state(games, torch.tensor(numbers), torch.from_numpy(first_luck(seeds)))
        if 0 < len(goals) < len(games):
            raise InputError("only some of the env's resets give an info['goal']; give one in all, or in none")
        return state | with_prefix("goal", _joined(goals)) if goals else state

    def step(self, state: State, action: Tensor) -> Step:
        games = [self._games[number] for number in state["game"].tolist()]
        self._idle = [number for number, game in self._games.items() if game.ending]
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
        return [Outcome(math.fsum(game.rewards), game.real_steps, game.ending or "cut", game.success) for game in games]

    def episodes(self) -> list[Episode]:
        return [
            Episode(
                obs={key: np.concatenate([obs[key] for obs in game.obs]) for key in game.obs[0]},
                action=np.stack(game.actions),
                reward=np.array(game.rewards, np.float32),
                ending=game.ending or "cut",
                has_last_obs=game.has_last_obs,
                labels=_stacked(game.labels, len(game.obs)),
            )
            for game in self._games.values()
            if game.actions
        ]

    def _advance(self, game: _Game, action: np.ndarray, raw_action: Any) -> float:
        times = min(self._config.action_repeat, self._allowance - game.real_steps)
        obs, reward, terminated, truncated, info, played = self._pool.call(api.hold, game.env, raw_action, times)
        if not math.isfinite(reward):
            raise RunError(f"the env's reward is {reward} at step {game.real_steps + played} of an episode")
        game.real_steps += played
        self.real_steps += played
        game.rewards.append(float(reward))
        game.last_paid = game.real_steps if game.rewards[-1] > 0 else game.last_paid
        game.success = bool(info["is_success"]) if "is_success" in info else None
        # Some envs set both flags at their time limit, and a time limit must never be learned as a death.
        if truncated:
            game.ending = "truncated"
        elif terminated:
            game.ending = "terminated"
        elif game.real_steps >= min(self._allowance, game.last_paid + (self._bounds.idle_steps or math.inf)):
            game.ending = "truncated" if game.real_steps >= self._config.step_limit else "cut"
        if terminated or truncated:
            game.has_last_obs = not is_doom(game.env)  # its engine draws nothing after the last tic
        if self._record:
            game.actions.append(action.copy())
        else:
            game.obs.clear()
        game.obs.append(self._observations.to_model(obs))
        self._note_labels(game, info)
        return game.rewards[-1]

    def _note_labels(self, game: _Game, info: Mapping[str, Any]) -> None:
        if not self._record:
            return
        if TRUE_STATE not in self._config.labels and (state := _true_state(game.env)) is not None:
            self._state_size = self._state_size or len(state)
            if len(state) == self._state_size:
                game.labels.setdefault(TRUE_STATE, {})[len(game.obs) - 1] = state
        for name in self._config.labels:
            if info.get(name) is not None:
                try:
                    value = np.array(info[name], np.float32).ravel()
                except (TypeError, ValueError) as error:
                    raise InputError(f"the label {name!r} is {info[name]!r:.80}; give numbers in info") from error
                game.labels.setdefault(name, {})[len(game.obs) - 1] = value


def _true_state(env: gym.Env) -> np.ndarray | None:
    """As gymnasium's classic envs keep it. Only a plain attribute is read, since a property might do anything."""
    state: Any = vars(env.unwrapped).get("state")
    is_row = isinstance(state, tuple | list) or (isinstance(state, np.ndarray) and state.ndim == 1)
    if not (is_row and 0 < len(state) <= _MOST_STATE_NUMBERS and all(isinstance(each, Real) for each in state)):
        return None
    return np.array(state, np.float32)


def _goal_in(info: Mapping[str, Any], observations: Observations) -> dict[str, np.ndarray]:
    try:
        return observations.to_model(info["goal"])
    except InputError as error:
        raise InputError(f"a planner takes info['goal'] for an observation to get to, but {error}") from error


def _stacked(labels: dict[str, dict[int, np.ndarray]], frames: int) -> dict[str, np.ndarray]:
    stacked = {}
    for name, by_frame in labels.items():
        if len({len(value) for value in by_frame.values()}) > 1:
            raise InputError(f"the label {name!r} changes its size within an episode; give it one size in info")
        stacked[name] = np.full((frames, len(next(iter(by_frame.values())))), np.nan, np.float32)
        stacked[name][list(by_frame)] = list(by_frame.values())
    return stacked


def _state(games: list[_Game], numbers: Tensor, luck: Tensor) -> State:
    return {**with_prefix("obs", _joined([game.obs[-1] for game in games])), "game": numbers, "luck": luck}


def _joined(rows: list[dict[str, np.ndarray]]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(np.concatenate([row[key] for row in rows])) for key in rows[0]}
