"""All that is measured of a run. It is the content of `report.json`, but for the verdict."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.tasks import dream_returns
from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError
from dreamray.core.score import Score
from dreamray.core.seeds import training_seed
from dreamray.core.spaces import EnvSpec
from dreamray.data.store import EpisodeStore
from dreamray.tools.diagnostics import trials
from dreamray.tools.diagnostics.evidence import Evidence
from dreamray.tools.diagnostics.forecasts import Forecasts, action_gain, examine_forecasts, reward_gain, step_error
from dreamray.tools.diagnostics.probes import Probe, examine_memory
from dreamray.tools.diagnostics.rewards import Rewards, examine_rewards
from dreamray.tools.diagnostics.seeing import Seeing, examine_seeing
from dreamray.tools.diagnostics.straying import share_outside
from dreamray.training import pictures
from dreamray.training.branching import run_folder
from dreamray.training.folder import RunFolder
from dreamray.training.pools import WorkerPools
from dreamray.training.records import STAGES, Progress, RoundRecord, StopReason
from dreamray.training.stuck import stuck_share

_DREAMS, _PLANNED_DREAMS = 64, 4
_MOST_DREAM_STEPS = 1000
# On fewer steps, a few surprises would look like a model that has memorised the others.
_LEAST_SET_ASIDE = 300
# Below this, the report also dreams at 1.
_COLD = 0.7


@dataclass(frozen=True)
class Returns:
    """Of whole episodes, but for the three dreams, which stop at 1,000 steps."""

    real: Score | None
    dream: float
    random: float | None
    target: float | None
    best_episode: float
    same_dream: Score
    warm_dream: Score | None
    """At a temperature of 1, if the agent's is low."""
    new_controller_dream: Score
    """Of a controller trained afresh for a few seconds."""


@dataclass(frozen=True)
class Fitting:
    """The dynamics model's errors one step ahead, as shares of that of answering that nothing changes."""

    steps: int
    episodes: int
    stuck: float
    has_held_out: bool
    fitted: float
    fitted_after_more_updates: float
    set_aside: float | None
    held_out: float
    held_out_after_more_updates: float
    reward_gain_from_more_updates: float
    action_gain: float


@dataclass(frozen=True)
class Figures:
    source: str
    finished: bool
    stopped_by: StopReason | None
    has_controller: bool
    follows_goals: bool
    temperature: float
    real_steps: int
    returns: Returns
    rewards: Rewards
    fitting: Fitting
    codec: Seeing | None
    encoder_gain: float | None
    """The share of the encoder's held-out loss that a few more updates remove."""
    dynamics: Forecasts
    outside_the_data: list[float]
    probes: list[Probe]
    rounds: list[RoundRecord]
    checks: list[dict[str, float]]
    seconds: dict[str, float]
    round_seconds: list[float]
    ablations: dict[str, Score] = field(default_factory=dict)


class Examined(NamedTuple):
    figures: Figures
    reconstructions: dict[str, tuple[Tensor, Tensor]]
    real_and_dreamed: dict[str, tuple[np.ndarray, np.ndarray]]
    spec: EnvSpec


class Examination:
    """Only reads the folder, so a run may still be writing it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.progress, tensors = folder.read_checkpoint()
        progress = self.progress
        if progress.stages_done <= STAGES.index("dynamics"):
            raise InputError(
                f"the run in {folder.path} has no fitted dynamics model yet; try again after round 1's dynamics stage"
            )
        self._kept = progress.kept if progress.rounds else None
        self.agent = Agent.load(folder.agent) if self._kept else Agent.restore(progress.agent_spec, tensors)
        self.agent.dynamics.precision = "fp32"
        self._store = EpisodeStore.open(folder.episodes)
        shards = self._kept.fitted_shards if self._kept else progress.fitted_shards
        self.evidence = Evidence.gather(self.agent, self._store, shards)
        self.pools = WorkerPools(RunConfig.model_construct(workers=0, device="cpu"))  # They never make an env.

    @torch.no_grad()
    def examine(self) -> Examined:
        agent, evidence, progress = self.agent, self.evidence, self.progress
        seeing, reconstructions = examine_seeing(agent, evidence)
        result = json.loads(self._folder.result.read_bytes()) if self._folder.result.exists() else None
        figures = Figures(
            source=progress.config.env.id or str(progress.config.collect.store),
            finished=result is not None,
            stopped_by=result and result["stopped_by"],
            has_controller=self._kept is not None,
            follows_goals=agent.follows_goals,
            temperature=agent.temperature,
            real_steps=progress.real_steps,
            returns=self._returns(),
            rewards=examine_rewards(agent, self._store),
            fitting=self._fitting(),
            codec=seeing,
            encoder_gain=trials.encoder_gain(agent, evidence, self.pools) if seeing else None,
            dynamics=examine_forecasts(agent, evidence.held_out.codes),
            outside_the_data=share_outside(agent, evidence.fitted.codes, len(self._seeds(agent))),
            probes=examine_memory(agent, evidence),
            rounds=progress.rounds,
            checks=_checks(self._folder, progress),
            seconds=progress.seconds,
            round_seconds=progress.round_seconds,
        )
        return Examined(
            figures,
            reconstructions,
            pictures.follow_and_dream(agent, evidence.held_out.frames.episodes),
            agent.config.spec,
        )

    def _returns(self) -> Returns:
        agent, progress, kept = self.agent, self.progress, self._kept
        quick = trials.with_new_controller(agent, self.evidence.fitted.codes, self.pools, trials.QUICK_CONTROLLER)
        is_dreamed = progress.config.is_offline or progress.lacks_real_score
        real = None if is_dreamed or not kept else progress.final_score or kept.selection
        target, same = progress.config.target_return, self._dream(agent)
        whole = [episode for episode in self._store if episode.ending != "cut"] or self._store.episodes
        return Returns(
            real=real,
            dream=kept.dream_return if kept else same.return_mean,
            random=_random_return(progress),
            target=target if target is not None and math.isfinite(target) else None,
            best_episode=max(float(episode.reward.sum()) for episode in whole),
            same_dream=same,
            warm_dream=self._dream(agent, temperature=1.0) if agent.temperature < _COLD else None,
            new_controller_dream=self._dream(quick),
        )

    def _fitting(self) -> Fitting:
        agent, evidence, aside = self.agent, self.evidence, self.evidence.set_aside
        is_enough = aside and aside.codes.lengths.sum() >= _LEAST_SET_ASIDE
        further = trials.fitted_further(agent, evidence.fitted.codes, self.pools)
        further.dynamics.precision = "fp32"
        return Fitting(
            steps=evidence.fitted_steps,
            episodes=evidence.fitted_episodes,
            stuck=stuck_share(self._store),
            has_held_out=evidence.held_out is not evidence.fitted,
            fitted=step_error(agent, evidence.fitted.codes),
            fitted_after_more_updates=step_error(further, evidence.fitted.codes),
            set_aside=step_error(agent, aside.codes) if aside and is_enough else None,
            held_out=step_error(agent, evidence.held_out.codes),
            held_out_after_more_updates=step_error(further, evidence.held_out.codes),
            reward_gain_from_more_updates=reward_gain(agent, further, evidence.held_out.codes),
            action_gain=action_gain(agent, (aside or evidence.held_out).codes),
        )

    def _dream(self, agent: Agent, **changes: Any) -> Score:
        horizon = min(int(agent.episode_steps), _MOST_DREAM_STEPS)
        return Score.of(dream_returns(agent, self._seeds(agent), horizon=horizon, **changes))

    def _seeds(self, agent: Agent) -> list[int]:
        return [training_seed("report", n) for n in range(_PLANNED_DREAMS if agent.follows_goals else _DREAMS)]


def _random_return(progress: Progress) -> float | None:
    """A run that began with another's episodes may have had no random play of its own."""
    store = progress.config.collect.store
    if progress.random_return is None and store and (earlier := run_folder(str(Path(store).parent))):
        before = earlier.read_checkpoint()[0]
        return _random_return(before) if before.config.env == progress.config.env else None
    return progress.random_return


def _checks(folder: RunFolder, progress: Progress) -> list[dict[str, float]]:
    """The validation's, from the part of the metrics that the checkpoint covers."""
    lines = folder.metrics.read_bytes()[: progress.metrics_bytes].splitlines() if folder.metrics.exists() else []
    rows = (json.loads(line) for line in lines if b'"real_return"' in line)
    keys = "round", "real_return", "dream_return"
    return [{key: row[key] for key in keys} for row in rows if row["stage"] == "controller"]
