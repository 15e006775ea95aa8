"""`dreamray.report`."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

import pydantic_core

from dreamray.agents.agent import Agent
from dreamray.agents.estimate import Estimate
from dreamray.agents.moments import beside_its_log
from dreamray.agents.ppo import PpoConfig
from dreamray.agents.tasks import dream_returns
from dreamray.config.stages import USUAL_EPISODES
from dreamray.core.errors import InputError
from dreamray.core.files import write_atomically
from dreamray.core.score import Score
from dreamray.core.threads import torch_threads
from dreamray.data.storage import Storage
from dreamray.tools.diagnostics.ablation import baselines
from dreamray.tools.diagnostics.trials import with_new_controller
from dreamray.tools.evaluation import score_agent
from dreamray.tools.report.figures import Examination
from dreamray.tools.report.page import run_page
from dreamray.tools.report.plant_page import plant_report
from dreamray.tools.report.remedies import Remedies
from dreamray.tools.report.signs import Stage
from dreamray.tools.report.sweep_page import sweep_page
from dreamray.tools.report.verdict import judge
from dreamray.tools.sweeps.table import Sweep
from dreamray.training.display import Display
from dreamray.training.folder import PAGE_FILE, RunFolder
from dreamray.training.pools import WorkerPools

_VERSION = 1
_MOST_ABLATION_EPISODES = 100


@dataclass(frozen=True)
class Report:
    """A sweep's has no `weak_stage`. `command` is what to run next, if anything."""

    page: Path
    verdict: str
    weak_stage: Stage | None = None
    command: str | None = None


def report(run: str | os.PathLike[str], *, ablate: bool = False, quiet: bool = True) -> Report:
    """Write `report.html` and `report.json` into a run folder, or `report.html` into a sweep's and its trials'.

    `ablate` also trains three controllers, and scores them in the real env.
    """
    folder = RunFolder(path := Path(run).expanduser())
    try:
        if folder.checkpoint.exists():
            return _report_run(folder, ablate, Display(quiet))
        if sweep := path.is_dir() and Sweep.read(storage := Storage.at(str(path.resolve())), str(path)):
            if ablate:
                raise InputError(f"--ablate is for one run; give a folder in {path / 'trials'}")
            for trial in (RunFolder(path / "trials" / name) for row in sweep.rows for name in row.trials):
                if trial.agent.exists() and not trial.page.exists():
                    _report_run(trial, False, Display(quiet))
            write_atomically(path / PAGE_FILE, sweep_page(sweep, storage))
            return Report(path / PAGE_FILE, str(sweep))
    except OSError as error:
        raise InputError(f"cannot write the report in {path} ({error.strerror}); copy the folder elsewhere") from error
    raise InputError(f"{path} is no folder of a run or of an ended sweep; a report needs their episodes or results")


def _report_run(folder: RunFolder, ablate: bool, display: Display) -> Report:
    progress = folder.read_checkpoint()[0]
    if progress.estimate:
        if ablate:
            raise InputError("--ablate compares encoders and memories, which a plant's model has not; leave it out")
        return _report_plant(folder, progress.estimate, Path(progress.config.collect.store or "").name)
    with torch_threads(1):
        examination = Examination(folder)
        examined = examination.examine()
        if ablate:
            examined = examined._replace(
                figures=dataclasses.replace(examined.figures, ablations=_ablate(examination, display))
            )
    figures = examined.figures
    verdict = judge(figures, Remedies(progress.config, progress.spec, figures), folder.path)
    written = Report(folder.page, str(verdict), verdict.weak_stage, verdict.command)
    return _write(folder, written, run_page(examined, verdict), verdict=verdict, **vars(figures))


def _report_plant(folder: RunFolder, estimate: Estimate, source: str) -> Report:
    with torch_threads(1):
        beside = beside_its_log(agent := Agent.load(folder.path), folder.path)
        if beside is None:
            raise InputError(f"{folder.episodes} is missing; restore it, or train into a new folder")
        made = plant_report(agent, beside, estimate, source)
    written = Report(folder.page, str(estimate), "data" if estimate.acts_as_logged else "none")
    return _write(folder, written, made.page, estimate=estimate, forecast_errors=made.forecast_errors)


def _write(folder: RunFolder, written: Report, page: bytes, **figures: object) -> Report:
    content = {"version": _VERSION, "weak_stage": written.weak_stage, "command": written.command, **figures}
    write_atomically(folder.figures, pydantic_core.to_json(content, indent=1, inf_nan_mode="null"))
    write_atomically(folder.page, page)
    return written


def _ablate(examination: Examination, display: Display) -> dict[str, Score]:
    config, scores = examination.progress.config, {}
    if config.dynamics.habit_weight:
        raise InputError(
            "--ablate cannot compare fairly, since only the trained dynamics model has a habit; leave it out"
        )
    if config.env.rig:
        raise InputError("--ablate plays hundreds of real episodes, and this run's env is a rig; leave it out")
    own = config.controller if isinstance(config.controller, PpoConfig) else PpoConfig(kind="ppo")
    recipe = own.model_copy(update={"iterations": own.iterations + own.later_iterations})
    episodes = min(config.evaluation.episodes or USUAL_EPISODES, _MOST_ABLATION_EPISODES)
    with WorkerPools(config) as pools:
        for name, dynamics in baselines(examination.agent).items():
            display.say(f"training a controller on {name}")
            agent = with_new_controller(
                examination.agent, examination.evidence.fitted.codes, examination.pools, recipe, dynamics
            )
            if config.is_offline:
                scores[name] = Score.of(dream_returns(agent, range(episodes)))
            else:
                scores[name] = score_agent(agent, pools.here, episodes, 0, display)
    return scores
