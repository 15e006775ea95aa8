"""Training the controller with RLlib."""

import contextlib
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import ray
import torch
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.vector import TransformReward
from ray.exceptions import RayError, RayTaskError
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.arenas import PerceivedWorld, arena
from dreamray.agents.base import Cycle, Trainer
from dreamray.agents.network import require_finite
from dreamray.agents.rllib import RllibConfig
from dreamray.agents.starts import with_starts
from dreamray.agents.workers import Payload, Pools, Workers
from dreamray.core.errors import InputError, RunError, describe
from dreamray.core.job import Metrics
from dreamray.core.optimiser import flat_moments, nested_moments
from dreamray.core.protocols import World
from dreamray.core.seeds import training_seed
from dreamray.core.silence import silenced
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.envs.making import EnvMaker
from dreamray.envs.pool import EnvPool
from dreamray.envs.travel import Surroundings
from dreamray.platform import capacity
from dreamray.platform.ray_workers import hide_gpus
from dreamray.platform.rllib_config import algorithm_config

_MIN_ROWS_A_RUNNER = 8
_ATTEMPTS = 3
_LOSSES_SHOWN = ("policy_loss", "vf_loss", "qf_loss", "entropy")
# How long Ray may take to see that the collectors' CPUs are free.
_SETTLE_SECONDS = 2.0
# RLlib's own work for each step outweighs the dream's. From benchmarks/rllib_speed.py and whole runs.
_STEPS_A_SECOND = {"ppo": 5000, "appo": 5000, "sac": 400}


@dataclass(frozen=True)
class _ArenaMaker:
    payload: Payload
    surroundings: Surroundings | None  # None in the driver
    allowance: int | None
    reward_unit: float

    def __call__(self, rows: int) -> VectorEnv:
        agent, agent_spec = self.payload.agent, self.payload.agent.config
        if self.surroundings:
            hide_gpus()
            logging.getLogger("ray._common.deprecation").setLevel(logging.ERROR)  # RLlib warns of its own calls
            self.surroundings.enter()
        world: World
        config = agent_spec.controller
        assert isinstance(config, RllibConfig)
        if config.arena == "real":
            pool = EnvPool(EnvMaker.find(agent_spec.env), disposable=bool(self.surroundings))
            world = PerceivedWorld(agent, pool, self.allowance)
        else:
            world = self.payload.dream(horizon=min(config.horizon, int(agent.episode_steps)), sample_endings=True)
        envs = arena(agent, world, rows, takes_parts=config.algorithm != "sac")
        if isinstance(world, PerceivedWorld):
            envs.on_close = pool.close
            cast(Any, envs).perceived = world
        return TransformReward(envs, lambda rewards: rewards / self.reward_unit)


class _Arena:
    """RLlib wants a class, and calls it with one dict."""

    def __new__(cls, options: dict[str, Any]) -> Any:
        return options["make"]()(options["num_envs"])


class RllibTrainer(Trainer):
    """An update is one RLlib iteration. The algorithm is built anew in each cycle, from the last one's state."""

    def __init__(self, agent: Agent, pools: Pools) -> None:
        super().__init__(agent, pools)
        controller = agent.config.controller
        assert isinstance(controller, RllibConfig)
        self._controller, self._env, self._config = controller, agent.config.env, algorithm_config(controller)
        self._is_real, self._say = controller.arena == "real", pools.say
        self._learned: dict[str, Tensor] = {}
        self._in_cycle = contextlib.ExitStack()
        self._algorithm: Any = None
        self._ran_dry = False
        self._env_failure: Exception | None = None
        self._steps_by_runner: dict[int, int] = {}

    @property
    def players(self) -> Workers:
        """The runners hold the CPUs. They keep the temperature that they began the cycle with."""
        return self.pools.here

    def begin(self, cycle: Cycle) -> None:
        payload = with_starts(cycle, self._controller.fresh_starts)
        self._payload = Payload(self.agent) if self._is_real else payload
        self._allowance, self._seed = cycle.allowance, cycle.seed
        # With no runners too: RLlib might start a Ray itself, and that one would not be private.
        self._surroundings = self.pools.surroundings
        # A critic learns fastest when values are small, but SAC weighs rewards against entropy.
        self._reward_unit = self.agent.dynamics.typical_reward() * (1 if self._controller.algorithm == "sac" else 10)
        self.total = cycle.count(self._controller.steps, self._controller.steps)
        self._in_cycle.enter_context(_keeping_global_random_state())

    def end(self) -> None:
        super().end()
        self._ran_dry = False
        self.close()
        self._in_cycle.close()

    def seconds_a_round(self, cycle: Cycle) -> tuple[float, float]:
        seconds = self._controller.steps / _STEPS_A_SECOND[self._controller.algorithm]
        return seconds, seconds

    @property
    def finished(self) -> bool:
        if self._is_real and self._allowance is not None:
            least = max(self._config.total_train_batch_size, self._config.min_sample_timesteps_per_iteration or 0)
            if self._ran_dry or self._allowance - self.steps < least * self._env.action_repeat:
                return True
        return self.done >= self.total

    def update(self) -> Metrics:
        """The env's own failures are retried `env.retries` times. Others, such as a lost runner, count apart."""
        env_failures = failures = 0
        while True:
            self._env_failure = None
            try:
                with silenced():
                    return self._iterate()
            except Exception as error:  # RLlib raises many kinds
                if self._is_real and self._algorithm is not None:
                    self._count_last_real_steps()
                self.close()
                failure = self._env_failure or (error.cause if isinstance(error, RayTaskError) else error)
            if self._env_failure:
                env_failures += 1
            else:
                failures += 1
            if isinstance(failure, InputError) or env_failures > self._env.retries:
                raise failure
            if failures == _ATTEMPTS:
                raise RunError(f"RLlib failed {failures} time(s) in a row: {describe(failure):.500}") from failure
            self._say(f"RLlib starts again from its last iteration, after {describe(failure):.200}")

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"ran_dry": torch.tensor(self._ran_dry)} | with_prefix("rllib", self._learned)

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._ran_dry, self._learned = bool(saved["ran_dry"]), under_prefix("rllib", saved)

    def close(self) -> None:
        algorithm, self._algorithm = self._algorithm, None
        if algorithm is not None:
            with silenced(), contextlib.suppress(RayError):
                algorithm.stop()

    def _iterate(self) -> Metrics:
        if self._algorithm is None:
            self._build()
        report = self._algorithm.train()
        sampled = int(report.get("num_env_steps_sampled_lifetime", 0))
        if self._is_real:
            self._count_real_steps()
        else:
            self.steps = self._steps_at_build + sampled
        self.done = self._done_at_build + sampled
        if self._is_real and self.finished:  # APPO's runners play on between iterations
            self._count_real_steps(stop=True)
        if not self._ran_dry:  # or else it has learned from an env that stood still
            self._keep(self._on_learner(_state_of))
        losses = report.get("learners", {}).get(DEFAULT_MODULE_ID, {})
        returns = report.get("env_runners", {}).get("episode_return_mean", math.nan)
        metrics = {"return": returns * self._reward_unit} | {name: losses.get(name, math.nan) for name in _LOSSES_SHOWN}
        return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}

    def _build(self) -> None:
        runners = self._free_runners()
        share = None if self._allowance is None else (self._allowance - self.steps) // max(1, runners)
        maker = _ArenaMaker(self._payload, self._surroundings if runners else None, share, self._reward_unit)
        rows = max(1, self._controller.envs // max(1, runners))
        config = self._config.copy()
        # In a function, which RLlib's many deep copies of its config leave alone.
        config.environment(_Arena, env_config={"make": lambda: maker})
        config.env_runners(
            num_env_runners=runners, num_envs_per_env_runner=min(rows, self._env.batch) if self._is_real else rows
        )
        config.debugging(seed=training_seed(self._seed, self.done))
        # Or else RLlib leaves a folder in ~/ray_results.
        self._algorithm = type("Algorithm", (cast(type, config.algo_class),), {"_setup_logdir": _no_logdir})(config)
        self._done_at_build, self._steps_at_build, self._steps_by_runner = self.done, self.steps, {}
        if learned := self._learned:
            self._on_learner(lambda learner: _restore(learner, learned))
            self._algorithm.env_runner_group.sync_weights(
                from_worker_or_learner_group=self._algorithm.learner_group, inference_only=True
            )

    def _free_runners(self) -> int:
        """RLlib would wait in silence for a runner that has no CPU."""
        wanted = min(
            self.pools.free_cpus(), max(1, self._controller.envs // (1 if self._is_real else _MIN_ROWS_A_RUNNER))
        )
        if not wanted or ray.util.get_current_placement_group():
            return wanted
        settled_at, waiting = time.monotonic() + _SETTLE_SECONDS, capacity.Waiting("an env runner", self._say)
        while (free := int(ray.available_resources().get("CPU", 0))) < wanted:
            if free and time.monotonic() > settled_at:
                return free
            waiting.go_on()
            time.sleep(0.1)
        return wanted

    def _count_real_steps(self, stop: bool = False, runner_ids: list[int] | None = None) -> None:
        def look(runner: Any) -> tuple[int, int, bool, Exception | None]:
            world = runner.env.unwrapped.perceived
            if stop:
                world.allowance = 0
            return runner.worker_index, world.real_steps, world.ran_dry, world.failure

        group = self._algorithm.env_runner_group
        answers = group.foreach_env_runner(
            look, local_env_runner=not group.num_remote_env_runners(), remote_worker_ids=runner_ids
        )
        runners, steps, ran_dry, failures = zip(*answers, strict=True)
        self._steps_by_runner.update(zip(runners, steps, strict=True))
        self.steps, self._ran_dry = self._steps_at_build + sum(self._steps_by_runner.values()), any(ran_dry)
        if failure := next(filter(None, failures), None):
            self._env_failure = failure
            raise failure

    def _count_last_real_steps(self) -> None:
        """Each runner is asked alone, since one may be lost. That one keeps the count of its last iteration."""
        ran_dry, runners = self._ran_dry, self._algorithm.env_runner_group.num_remote_env_runners()
        each: list[list[int] | None] = [[number + 1] for number in range(runners)]
        for runner_ids in each or [None]:
            with silenced(), contextlib.suppress(Exception):
                self._count_real_steps(stop=True, runner_ids=runner_ids)
        self._ran_dry = ran_dry  # stopping a runner makes it run dry

    def _on_learner(self, function: Callable[[Any], Any]) -> Any:
        return next(iter(self._algorithm.learner_group.foreach_learner(function))).get()

    def _keep(self, state: dict[str, Tensor]) -> None:
        require_finite(state.values())
        self._learned = state
        self.agent.network.weights.copy_(self.agent.network.flatten(policy_layers(under_prefix("module", state))))


def policy_layers(module: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The matrices and biases from observation to action, in the state dict of any of the three default modules."""
    names = [
        key.removesuffix("weight")
        for part in ("encoder.actor_encoder.", "pi_encoder.", "pi.")
        for key in module
        if key.startswith(part) and key.endswith(".weight")
    ]
    return [(module[f"{name}weight"], module[f"{name}bias"]) for name in names]


def _state_of(learner: Any) -> dict[str, Tensor]:
    """As tensors, since RLlib's own checkpoints are pickles. SAC's temperature is only in its optimizer."""
    state = with_prefix("module", learner.module[DEFAULT_MODULE_ID].unwrapped().state_dict())
    for name, optimizer in learner.get_optimizers_for_module(DEFAULT_MODULE_ID):
        state |= with_prefix(f"moments.{name}", flat_moments(optimizer.state_dict()["state"]))
    if hasattr(learner, "curr_log_alpha"):
        state["log_alpha"] = learner.curr_log_alpha[DEFAULT_MODULE_ID]
    if getattr(learner.config, "use_kl_loss", False):
        state["kl_coeff"] = learner.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID]
    return {key: value.detach().to("cpu", copy=True) for key, value in state.items()}


@torch.no_grad()
def _restore(learner: Any, state: dict[str, Tensor]) -> None:
    learner.module[DEFAULT_MODULE_ID].unwrapped().load_state_dict(under_prefix("module", state))
    for name, optimizer in learner.get_optimizers_for_module(DEFAULT_MODULE_ID):
        moments = nested_moments(under_prefix(f"moments.{name}", state))
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    if "log_alpha" in state:
        learner.curr_log_alpha[DEFAULT_MODULE_ID].copy_(state["log_alpha"])
    if "kl_coeff" in state:
        learner.curr_kl_coeffs_per_module[DEFAULT_MODULE_ID].copy_(state["kl_coeff"])


def _no_logdir(algorithm: Any) -> None:
    algorithm._logdir = ""


@contextlib.contextmanager
def _keeping_global_random_state() -> Iterator[None]:
    """RLlib seeds the global generators of the process that it runs in."""
    states = random.getstate(), np.random.get_state(), torch.are_deterministic_algorithms_enabled()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.use_deterministic_algorithms(states[2])
