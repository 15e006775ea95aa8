"""From a run's figures to three answers: how good the agent is, whether to trust the model, and what to run next."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dreamray.tools.report.command import next_command
from dreamray.tools.report.figures import Figures
from dreamray.tools.report.remedies import Remedies, Remedy
from dreamray.tools.report.signs import LEAST_STEPS, Sign, Stage, read_signs
from dreamray.tools.report.standing import Standing
from dreamray.tools.report.trust import Trust, assess

# A sign of this strength or more is mentioned.
_WORTH_MENTIONING = 0.7
_CLEAR = 1.3


@dataclass(frozen=True)
class Verdict:
    weak_stage: Stage
    tone: Literal["good", "warning", "poor"]
    agent: str
    trust: Trust
    finding: str
    advice: str
    command: str | None
    is_mixed: bool
    other_signs: list[Sign]
    checks: list[Sign]

    def __str__(self) -> str:
        causes = [self.finding, "The evidence is mixed." * self.is_mixed, self.advice]
        lines = [[self.agent], [self.trust.sentence, self.trust.warning or ""], causes, [self.command or ""]]
        return "\n".join(filter(None, (" ".join(filter(None, line)) for line in lines)))


@dataclass(frozen=True)
class _Cause:
    stage: Stage
    finding: str
    remedy: Remedy
    is_mixed: bool = False


def judge(figures: Figures, remedies: Remedies, run: Path) -> Verdict:
    checks, standing, trust = read_signs(figures, remedies), Standing(figures), assess(figures)
    signs = [sign for sign in checks if sign.strength >= _WORTH_MENTIONING]
    cause = _cause(standing, signs, remedies)
    is_sure = standing.has_little_to_gain and not trust.warning
    return Verdict(
        weak_stage=cause.stage,
        tone="poor" if cause.stage != "none" else "good" if is_sure else "warning",
        agent=str(standing),
        trust=trust,
        finding=cause.finding,
        advice=cause.remedy.text,
        command=next_command(run, remedies.config.env.id, cause.remedy.settings) if cause.remedy.settings else None,
        is_mixed=cause.is_mixed,
        other_signs=[sign for sign in signs if sign.finding != cause.finding],
        checks=checks,
    )


def _cause(standing: Standing, signs: list[Sign], remedies: Remedies) -> _Cause:
    figures, nothing = standing.figures, Remedy("Nothing needs to change.")
    strong = next((sign for sign in signs if sign.strength >= 1), None)
    if standing.reaches_target:
        return _Cause("none", "It has done what was asked.", nothing)
    # The best reward seen says little about the best there is while there are few steps.
    if standing.has_little_to_gain and (figures.returns.target is not None or figures.fitting.steps > LEAST_STEPS):
        has_target = figures.returns.target is not None
        found = "It has little left to gain." if has_target else "It earns nearly the most that the rewards seen allow."
        return _Cause("none", found, nothing)
    if strong:
        is_mixed = strong.strength < _CLEAR and any(sign.stage != strong.stage for sign in signs)
        return _Cause(strong.stage, strong.finding, strong.remedy, is_mixed)
    if figures.returns.real is None:
        return _Cause("none", "No stage shows a fault.", Remedy("Only real episodes can tell whether it is good."))
    return _cause_with_no_sign(standing, remedies)


def _cause_with_no_sign(standing: Standing, remedies: Remedies) -> _Cause:
    figures, budget = standing.figures, remedies.config.budget.real_steps
    ended = f"its budget of {budget:,} real steps was spent" if budget else "its last round ended"
    if standing.trend == "rising":
        return _Cause("data", f"No stage shows a fault, and the run was gaining when {ended}.", remedies.more_steps())
    if figures.returns.target is None and standing.is_fair and not standing.is_poor:
        advice = "If you know a better score, give it as target_return and train on; nothing else suggests a change."
        return _Cause("none", "No stage shows a fault.", Remedy(advice))
    if standing.is_poor or standing.trend == "level":
        found = "The world model shows no fault, so the controller has most likely not found a way."
        return _Cause("controller", found, remedies.longer_controller(), is_mixed=True)
    found = f"No stage shows a fault, but the run had no time to level off before {ended}."
    return _Cause("data", found, remedies.more_steps(), is_mixed=True)
