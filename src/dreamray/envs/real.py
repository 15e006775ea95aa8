"""Real envs as a World."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dreamray.core.episode import Ending, Episode, Outcome
from dreamray.core.errors import InputError, RunError
from dreamray.core.protocols import State, Step
from dreamray.core.pulse import pulse
from dreamray.core.seeds import first_rng_key
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import with_prefix
from dreamray.envs import api
from dreamray.envs.actions import Actions
from dreamray.envs.builtin.doom import is_doom
from dreamray.envs.observations import Observations
from dreamray.envs.pool import EnvPool
from dreamray.envs.recording import Frame, Recording
from dreamray.envs.rig import Rig
from dreamray.envs.step_log import StepLog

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
    """One episode in progress."""

    env: gym.Env
    obs: dict[str, np.ndarray]
    recording: Recording | None = None
    step_log: StepLog | None = None
    total_reward: float = 0.0
    real_steps: int = 0
    last_paid: int = 0
    ending: Ending | None = None
    success: bool | None = None
    has_last_obs: bool = True
    both_flags: bool = False

    @property
    def standing(self) -> tuple[Ending, bool, bool]:
        """How the episode has ended, if it goes no further."""
        return self.ending or "cut", self.has_last_obs, self.both_flags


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
            self._games[number] = self._begin(envs[number], obs, info)
            goals += [_goal_in(info, self._observations)] if self._with_goals and "goal" in info else []
        games = [self._games[number] for number in numbers]
        state = _state(games, torch.tensor(numbers), torch.from_numpy(first_rng_key(seeds)))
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
        return Step(_state(games, state["game"], state["rng_key"] + 1), torch.tensor(rewards), terminated)

    def stopped(self, state: State) -> Tensor:
        return torch.tensor([self._games[number].ending is not None for number in state["game"].tolist()])

    def outcomes(self) -> list[Outcome]:
        return [Outcome(g.total_reward, g.real_steps, g.ending or "cut", g.success) for g in self._games.values()]

    def episodes(self) -> list[Episode]:
        return [g.recording.episode(*g.standing) for g in self._games.values() if g.recording and g.real_steps]

    def _begin(self, env: gym.Env, obs: Any, info: Mapping[str, Any]) -> _Game:
        game = _Game(env, self._observations.to_model(obs), step_log=env.step_log if isinstance(env, Rig) else None)
        if self._record:
            game.recording = Recording(self._frame(game, info))
        if game.step_log:
            game.step_log.begin(self._frame(game, info), is_stored=self._record)
        return game

    def _advance(self, game: _Game, action: np.ndarray, raw_action: Any) -> float:
        times = min(self._config.action_repeat, self._allowance - game.real_steps)
        if game.step_log:
            game.step_log.announce(times)
        obs, paid, terminated, truncated, info, played = self._pool.call(api.hold, game.env, raw_action, times)
        if not math.isfinite(reward := float(paid)):
            raise RunError(f"the env's reward is {reward} at step {game.real_steps + played} of an episode")
        game.real_steps = pulse.episode_steps = game.real_steps + played
        self.real_steps += played
        game.total_reward += reward
        game.last_paid = game.real_steps if reward > 0 else game.last_paid
        game.success = bool(info["is_success"]) if "is_success" in info else None
        self._note_ending(game, terminated, truncated)
        game.obs = self._observations.to_model(obs)
        if game.recording or game.step_log:
            frame = self._frame(game, info) | {"action": action[None].copy(), "reward": np.array([reward])}
            if game.step_log:
                game.step_log.add(frame, times - played, *game.standing)
            if game.recording:
                game.recording.add(frame)
        return reward

    def _note_ending(self, game: _Game, terminated: bool, truncated: bool) -> None:
        is_at_limit = game.real_steps >= self._config.step_limit
        # Envs set both flags at a time limit, and also when they fail, if they were ported from one `done`.
        if terminated and not (truncated and is_at_limit):
            game.ending, game.both_flags = "terminated", bool(truncated)
        elif truncated or is_at_limit:
            game.ending = "truncated"
        elif game.real_steps >= min(self._allowance, game.last_paid + (self._bounds.idle_steps or math.inf)):
            game.ending = "cut"
        if terminated or truncated:
            game.has_last_obs = not is_doom(game.env)  # its engine draws nothing after the last tic

    def _frame(self, game: _Game, info: Mapping[str, Any]) -> Frame:
        frame = {f"obs.{key}": row for key, row in game.obs.items()}
        if TRUE_STATE not in self._config.labels and (state := _true_state(game.env)) is not None:
            self._state_size = self._state_size or len(state)
            if len(state) == self._state_size:
                frame[f"label.{TRUE_STATE}"] = state[None]
        for name in self._config.labels:
            if info.get(name) is not None:
                try:
                    frame[f"label.{name}"] = np.array(info[name], np.float32).reshape(1, -1)
                except (TypeError, ValueError) as error:
                    raise InputError(f"the label {name!r} is {info[name]!r:.80}; give numbers in info") from error
        return frame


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


def _state(games: list[_Game], numbers: Tensor, rng_key: Tensor) -> State:
    return {**with_prefix("obs", _joined([game.obs for game in games])), "game": numbers, "rng_key": rng_key}


def _joined(rows: list[dict[str, np.ndarray]]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(np.concatenate([row[key] for row in rows])) for key in rows[0]}
