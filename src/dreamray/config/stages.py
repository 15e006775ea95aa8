"""Settings of the stages that play the real env."""

from pydantic import Field

from dreamray.core.errors import InputError
from dreamray.core.settings import Options, Settings

# Of the last evaluation.
USUAL_EPISODES, USUAL_STEPS = 100, 50_000


class CollectConfig(Settings):
    """Gathering episodes. The last episodes of a stage are played to their end, budget allowing."""

    store: str | None = None
    """An episode store whose episodes the run starts with."""
    steps: int = Field(5000, ge=0)
    """Raw steps of random play that a run begins with."""
    later_steps: int | None = Field(None, ge=0)
    """Raw steps of the agent in a round. Default: the round's share of the budget, or else 1,000, growing to 5,000."""
    every: int = Field(0, ge=0)
    """Agent steps after which the models are updated, once the episode has ended. 0 updates them once a round."""
    random_share: float = Field(0.3, ge=0, le=1)
    """Share of those steps on which a random action is played."""
    stickiness: float = Field(0.9, ge=0, lt=1)
    """Each episode holds its random actions with a chance of its own, up to this, so that long moves get seen too."""
    reset_options: Options = Field(default_factory=dict)
    """For `env.reset(options=...)` while collecting, such as to start from many states. Scores never use them."""
    episode_steps: int | None = Field(None, ge=1)
    """Raw steps after which a collected episode is cut, so that there are more starts. Default: none is."""
    idle_steps: int | None = Field(None, ge=1)
    """The same after so many raw steps in a row with no positive reward, as when a car has left its road."""


class EvaluationConfig(Settings):
    """Scoring in the real env."""

    checks: int = Field(3, ge=0, le=1000)
    """Pauses in each training of the controller, to choose its checkpoint and temperature on real episodes."""
    check_episodes: int = Field(4, ge=2)
    """Episodes in each. They count as real steps and train the dynamics model too."""
    selection_episodes: int = Field(20, ge=1)
    """Episodes after each round that decide which agent is kept. They count as real steps and train the model too."""
    selection_steps: int = Field(0, ge=0)
    """No further selection episode begins after so many raw steps; 0 sets no such limit."""
    episodes: int | None = Field(None, ge=1, le=10_000_000)
    """Episodes of the last evaluation, which are then outside the budget. Default: up to 100, within 50,000 steps."""


class FinetuneConfig(Settings):
    """After the last round: CMA-ES on the kept controller's last layer, in the real env."""

    steps: int = Field(0, ge=0)
    """Most raw steps, which are set aside from any budget. 0 leaves it out."""
    population: int = Field(12, ge=4, le=65536)
    """Candidates in a generation."""
    episodes: int = Field(2, ge=1, le=65536)
    """Episodes that score a candidate."""
    sigma: float = Field(0.3, gt=0)
    """Spread of the first generation, as a share of the weights' size."""
    comparison_episodes: int = Field(16, ge=2, le=65536)
    """That both agents play at the end. The tuned one is kept if it is a standard error ahead."""

    @property
    def least_episodes(self) -> int:
        """One generation and the comparison."""
        return self.population * self.episodes + 2 * self.comparison_episodes

    def require_room(self, step_limit: int) -> None:
        if 0 < self.steps < (least := self.least_episodes * step_limit):
            raise InputError(f"finetune.steps has no room for a generation and the comparison; give {least:,} or more")


class BudgetConfig(Settings):
    """What a run may spend."""

    real_steps: int | None = Field(None, ge=2)
    """Hard cap on raw env steps, the last evaluation's too; stages shrink to fit. Default: no cap."""
