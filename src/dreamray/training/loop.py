"""The one loop: collect a little, update the model, update the controller. A round is a stretch of it and a score."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dreamray.agents.agent import Agent
from dreamray.agents.untried import Tally
from dreamray.agents.workers import Payload
from dreamray.config.goals import goal_mark
from dreamray.config.run import RunConfig
from dreamray.core.errors import InputError, RunError
from dreamray.core.files import locked
from dreamray.core.score import Score
from dreamray.core.seeds import derive_seed, training_seed
from dreamray.core.signals import interrupted_by_sigterm
from dreamray.core.spaces import EnvSpec
from dreamray.core.threads import torch_threads
from dreamray.data.offline import OfflineLoader
from dreamray.data.store import EpisodeStore
from dreamray.envs.real import WHOLE, Bounds
from dreamray.training.budget import Budget, announcement
from dreamray.training.checkpoint import RunState
from dreamray.training.collector import Collector
from dreamray.training.controller_stage import ControllerStage
from dreamray.training.display import Display
from dreamray.training.finetune import finetune_kept_agent
from dreamray.training.folder import RunFolder
from dreamray.training.last_evaluation import evaluate_last, first_seed
from dreamray.training.model_stages import ModelStages
from dreamray.training.overlap import goes_on_through_selection
from dreamray.training.pools import WorkerPools
from dreamray.training.records import STAGES, Progress, Result, StopReason
from dreamray.training.recovery import recover_steps
from dreamray.training.selection import end_round
from dreamray.training.stopping import reason_to_stop
from dreamray.training.stuck import stuck_share

_MUCH_STUCK = 0.4
_RECENT_EPISODES, _LEAST_USUAL_STEPS, _MOST_TIMES_USUAL = 32, 12, 4


@contextlib.contextmanager
def open_run(
    path: Path, config: RunConfig, spec: EnvSpec, display: Display, began: float, disposable: bool = False
) -> Iterator[CoTraining]:
    """The run in a folder, new or resumed. Its time counts from `began`, on the monotonic clock."""
    folder = RunFolder(path)
    try:
        with interrupted_by_sigterm(), locked(path), torch_threads(config.threads):
            recover_steps(folder)
            progress, tensors = folder.resume(config, spec)
            state = RunState(folder, progress, tensors, display, began)
            display.say(f"{'resuming' if tensors else 'training'} {config.env.id or config.collect.store} in {path}")
            if steps := announcement(config):
                display.say(steps)
            try:
                with WorkerPools(config, disposable) as pools, contextlib.closing(state):
                    pools.log_steps(state.step_log)
                    yield CoTraining(state, pools)
            finally:
                recover_steps(folder)
    except OSError as error:
        cause = f"{error.strerror or error} ({error.filename or path})"
        raise RunError(f"{cause}; once that is put right, the same command resumes the run") from error


def _open_stores(progress: Progress) -> dict[str, EpisodeStore]:
    config = progress.config
    places = filter(None, [config.collect.store, *(loss.store for loss in config.codec.losses.values())])
    stores = {place: EpisodeStore.open(place) for place in set(places)}
    for place, store in stores.items():
        # A run on logs alone takes in what has been appended to them.
        known = store.marks if config.is_offline and place == config.collect.store else [store.mark]
        if progress.store_marks.setdefault(place, store.mark) not in known:
            raise InputError(f"{place} holds other episodes than when this run began; give another --out")
    return stores


class CoTraining:
    def __init__(self, state: RunState, pools: WorkerPools) -> None:
        self._state, self._pools, self._store = state, pools, state.store
        self.progress, self._config = state.progress, state.progress.config
        self._budget = Budget(state.progress)
        self._named_stores = _open_stores(self.progress)
        self._models = ModelStages(state, pools, self._named_stores)
        self._tally = Tally(state.agent)

    def run(self, stages: float = math.inf) -> Result | None:
        """To the end, or to a pause with no result once the run has so many stages behind it."""
        work = [self._collect, self._models.fit_codec, self._models.fit_dynamics, self._train_controller, self._select]
        progress, state = self.progress, self._state
        if progress.is_finetuning:  # It was stopped there, and may have been given more rounds since.
            finetune_kept_agent(state, self._pools)
        while not (reason := reason_to_stop(progress, self._has_new_logs)):
            if progress.stages_done >= stages:
                state.save()
                return None
            self._pools.start()
            state.begin(name := STAGES[progress.stage])
            # A rig must not be driven again by the very actions that ended in its failure.
            counts = filter(None, [progress.recovered_steps, progress.round_cycles])
            work[progress.stage](derive_seed(self._config.seed, self._round, name, *counts))
            has_more_cycles = name == "controller" and self._config.collect.every and self._budget.to_collect
            progress.stage, progress.recovered_steps = 0 if has_more_cycles else (progress.stage + 1) % len(STAGES), 0
            following = STAGES[progress.stage]
            # The controller may still be training elsewhere: see overlap.py.
            if following == "controller" or (following == "select" and not goes_on_through_selection(progress)):
                state.catch_up()
            # The next cycle takes a checkpoint anyway, but a rig's steps are worth waiting for.
            ends_round = name == "select" and (self._config.env.rig or not state.is_waiting)
            if state.is_due or ends_round or not self._config.collect.every:
                state.save()
        return self._finish(reason)

    @property
    def _round(self) -> int:
        return self.progress.round

    @property
    def _agent(self) -> Agent:
        return self._state.agent

    @property
    def _has_new_logs(self) -> bool:
        place = self._config.collect.store
        return place is not None and self.progress.store_marks[place] != self._named_stores[place].mark

    def _collect(self, seed: int) -> None:
        progress, config, first = self.progress, self._config.collect, not self.progress.cycles
        asked = Bounds(config.reset_options or None, config.episode_steps, config.idle_steps)
        bounds = replace(asked, episode_steps=config.episode_steps or self._longest_collected())
        if config.store and (first or self._has_new_logs):
            logs = self._named_stores[config.store]
            in_stretches = self._config.is_offline and not self._agent.dynamics.fits_a_timeline
            self._state.run("logs", OfflineLoader(logs, self._store, in_stretches))
            progress.store_marks[config.store] = logs.mark
        steps, before = self._budget.to_collect, progress.real_steps
        steps = min(steps, config.every * self._config.env.action_repeat) if config.every and not first else steps
        score = self._play(
            seed,
            max(0, steps - progress.recovered_steps),
            count_steps=True,
            allowance=self._budget.for_collecting,
            random_share=1.0 if first else config.random_share,
            stickiness=config.stickiness,
            bounds=bounds,
            untried=self._tally.untried(self._store.view(self._store.shards[: progress.fitted_shards]).episodes),
        )
        if not len(self._store):
            raise RunError("the env's failures have used up the first round's steps; raise budget.real_steps")
        if not first:
            progress.round_steps += progress.real_steps - before + progress.recovered_steps
            if config.every and score:
                self._state.display.say_if_silent(
                    f"round {self._round}  {progress.real_steps:,} real steps  return {score.return_mean:.4g}"
                )
            return
        if score and asked == WHOLE:
            progress.random_return = score.return_mean
        if (share := stuck_share(self._store)) >= _MUCH_STUCK:
            self._state.display.say(
                f"{share:.0%} of the data is stuck: actions change nothing there, and the model will learn that; "
                "collect from more starts with collect.episode_steps and collect.reset_options"
            )

    def _longest_collected(self) -> int | None:
        """A state-space model's agent that walks in a circle has shown the model's fault after a few turns."""
        longest, recent = self._budget.longest_collected, self._store.episodes[-_RECENT_EPISODES:]
        if not (longest and recent and self._agent.dynamics.learns_online):
            return longest
        usual = max(_LEAST_USUAL_STEPS, statistics.median_high(map(len, recent)))
        return min(longest, _MOST_TIMES_USUAL * usual * self._config.env.action_repeat)

    def _train_controller(self, seed: int) -> None:
        progress, replay = self.progress, self._models.encode()
        cycle, plant = self._models.cycle(seed), self._models.plant()
        if prepared := plant.prepare(cycle) if plant else cycle:
            ControllerStage(self._state, self._pools).run(prepared)
        progress.cycles, progress.round_cycles = progress.cycles + 1, progress.round_cycles + 1
        progress.learned_steps = int(replay.whole.lengths.sum())

    def _select(self, seed: int) -> None:
        progress, config = self.progress, self._config
        score = self._play(
            seed,
            config.evaluation.selection_episodes,
            self._budget.left,
            enough=self._budget.for_selection,
            target=config.target_return,
            enough_on_target=self._budget.for_confirming,
            bounds=Bounds(episode_steps=self._budget.longest_selected),
        )
        if plant := self._models.plant():
            progress.estimate, progress.goal_mark = plant.judge(seed), goal_mark(config)
        self._models.chart()
        end_round(self._state, score, seed)

    def _play(self, seed: int, total: int, allowance: int | None, **options: Any) -> Score | None:
        if self._config.is_offline:
            return None
        workers, seed_of = self._pools.collectors, partial(training_seed, seed)
        workers.broadcast(Payload(self._agent))
        options |= {"allowance": allowance, "store": self._store, "on_episodes": self._log_episodes}
        play = Collector(workers, self._config.env, seed_of, total, **options)
        self._state.complete(play)
        self.progress.real_steps += play.real_steps
        env = self._config.env  # Logs may hold longer episodes than it plays.
        self.progress.longest_episode = min(env.action_repeat * self._store.longest, env.step_limit)
        return play.score()

    def _log_episodes(self, steps: int, mean_return: float) -> None:
        self._state.logger.scalars("episode", self._round, self.progress.real_steps + steps, {"return": mean_return})

    def _finish(self, reason: StopReason) -> Result:
        state, progress = self._state, self.progress
        if state.is_waiting:
            state.save()
        if self._config.finetune.steps and progress.finetuned_round != progress.best_round:
            finetune_kept_agent(state, self._pools)
        score = evaluate_last(state, self._pools)
        seconds = {**progress.seconds, "total": sum(progress.seconds.values())}
        result = Result(
            **score.model_dump(),
            scored_in="dream" if self._config.is_offline or progress.lacks_real_score else "real",
            evaluation_seed=first_seed(progress),
            evaluation_steps=progress.evaluation_steps,
            reused_episodes=progress.reused_episodes,
            dream_return=progress.kept.dream_return,
            random_return=progress.random_return,
            real_steps=progress.real_steps,
            dream_steps=progress.dream_steps,
            best_round=progress.best_round,
            finetuned=progress.is_finetuned,
            stopped_by=reason,
            seconds={name: round(value, 2) for name, value in seconds.items()},
            rounds=progress.rounds,
            estimate=progress.estimate,
        )
        state.folder.write_result(result)
        return result
