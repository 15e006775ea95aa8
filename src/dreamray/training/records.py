"""What a run writes down about itself."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dreamray.agents.agent import AgentSpec
from dreamray.agents.estimate import Estimate
from dreamray.config.goals import goal_mark
from dreamray.config.run import RunConfig
from dreamray.core.score import Score
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec

STAGES = ("collect", "codec", "dynamics", "controller", "select")
StopReason = Literal["target_return", "budget.real_steps", "rounds", "patience"]


def agent_spec_of(config: RunConfig, spec: EnvSpec, measured_frames: int = 1) -> AgentSpec:
    sections = {name: getattr(config, name) for name in AgentSpec.model_fields.keys() - {"spec"}}
    if config.codec.frames == "auto":
        sections["codec"] = config.codec.model_copy(update={"frames": measured_frames})
    return AgentSpec(spec=spec, **sections)


class RoundRecord(Settings):
    """One finished round. Its score is from the selection episodes, and None if the budget allowed none."""

    round: int
    selection: Score | None
    dream_return: float
    temperature: float
    real_steps: int
    fitted_shards: int  # those that its world model has seen


class Result(Score):
    """`result.json`. But for its `reused_episodes`, the return is from seeds that nothing was trained or chosen on."""

    version: Literal[1] = 1
    scored_in: Literal["real", "dream"] = "real"
    evaluation_seed: int
    evaluation_steps: int = 0
    reused_episodes: int = 0
    dream_return: float
    random_return: float | None
    real_steps: int
    dream_steps: int
    best_round: int
    finetuned: bool = False
    stopped_by: StopReason
    seconds: dict[str, float]
    rounds: list[RoundRecord]
    estimate: Estimate | None = Field(None, exclude_if=lambda estimate: estimate is None)


class Progress(BaseModel):
    """A checkpoint's header: where the run stands. Counts cover finished stages only."""

    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    config: RunConfig
    spec: EnvSpec
    rounds: list[RoundRecord] = Field(default_factory=list)
    stage: int = 0
    is_within_stage: bool = False
    cycles: int = 0  # finished, in all
    round_cycles: int = 0  # finished, in the round under way
    round_steps: int = 0  # raw, that the agent has collected in it
    learned_steps: int = 0  # agent steps in the store at the last finished cycle
    joint_steps: int = 0  # the same at the last fit in which the encoder learned
    measured_frames: int = 1
    shards: int = 0
    fitted_shards: int = 0  # those that the dynamics model has seen, since checks add more while the controller trains
    metrics_bytes: int = 0
    real_steps: int = 0
    dream_steps: int = 0
    longest_episode: int = 0  # in raw steps
    counts: dict[str, int] = Field(default_factory=dict)
    seconds: dict[str, float] = Field(default_factory=dict)
    round_seconds: list[float] = Field(default_factory=list)  # from the start to the end of each round
    random_return: float | None = None
    best_round: int = 0
    aimless_rounds: int = 0  # up to the last in which the controller was paid for curiosity in place of rewards
    is_finetuning: bool = False
    finetuned_round: int = 0
    finetuning_helped: bool = False
    final_score: Score | None = None
    evaluation_steps: int = 0
    reused_episodes: int = 0  # of the final score, which also chose the agent
    lacks_real_score: bool = False  # the budget allowed the kept agent no whole episode
    step_logs: int = 0  # that a rig has filled, which is the number of the next
    recovered_steps: int = 0  # from them, in the stage under way
    store_marks: dict[str, int] = Field(default_factory=dict)  # of the stores that the config names
    goal_mark: int = 0  # of the reward and limits that the last round was trained for
    estimate: Estimate | None = None

    @property
    def agent_spec(self) -> AgentSpec:
        return agent_spec_of(self.config, self.spec, self.measured_frames)

    @property
    def round(self) -> int:
        """The round under way, from 1."""
        return len(self.rounds) + 1

    @property
    def kept(self) -> RoundRecord:
        """The round whose agent the run would hand over."""
        return self.rounds[self.best_round - 1]

    @property
    def restarts(self) -> bool:
        """The dynamics model and the controller get new weights in this cycle."""
        return not self.round_cycles and self.config.dynamics.restarts_in(self.round)

    @property
    def has_new_goal(self) -> bool:
        return goal_mark(self.config) != self.goal_mark

    @property
    def is_finetuned(self) -> bool:
        return self.finetuning_helped and self.finetuned_round == self.best_round

    @property
    def stages_done(self) -> int:
        """A round's later cycles all count as its last stage."""
        return len(self.rounds) * len(STAGES) + (len(STAGES) - 1 if self.round_cycles else self.stage)
