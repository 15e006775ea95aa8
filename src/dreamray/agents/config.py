"""Settings of C."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from dreamray.core.settings import Options, Settings, kind_or


class _ControllerConfig(Settings):
    arena: Literal["dream", "real"] = "dream"
    """Where C is trained. Real steps count against the budget."""


class CmaConfig(_ControllerConfig):
    """C, evolved by CMA-ES. This is the default kind."""

    kind: Literal["cma"] = "cma"
    """Evolved by CMA-ES."""
    hidden: int = Field(0, ge=0, le=1024)
    """Units of one tanh hidden layer; 0 gives the paper's linear controller."""
    action_order: tuple[int, ...] | None = None
    """Discrete actions from one extreme to the other, chosen by cutting one output into equal bands."""
    population: int = Field(32, ge=4, le=65536)
    """Candidates in a generation."""
    episodes: int = Field(16, ge=1, le=65536)
    """Episodes that score a candidate; all candidates of a generation get the same seeds."""
    generations: int = Field(40, ge=1)
    """Generations in a round."""
    sigma: float = Field(0.5, gt=0)
    """Spread of the first generation of each round."""
    mean_rate: float = Field(1.0, gt=0, le=1)
    """Share of the way that the search's mean moves towards the best candidates. Lower averages out noise."""
    full_covariance_limit: int = Field(300, ge=0, le=10_000)
    """With more weights than this, the covariance is diagonal."""
    task_rows: int = Field(256, ge=1)
    """Dream episodes in one CPU worker's task. Smaller spreads over more workers; larger runs faster on each."""
    gpu_task_rows: int = Field(16384, ge=1)
    """The same for a GPU."""

    @property
    def layers(self) -> tuple[int, ...]:
        return (self.hidden,) if self.hidden else ()


class RllibConfig(_ControllerConfig):
    """C, trained by RLlib."""

    kind: Literal["rllib"] = "rllib"
    """Trained by RLlib."""
    algorithm: Literal["ppo", "sac", "appo"] = "ppo"
    """One of `ppo`, `sac` and `appo`."""
    layers: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((64, 64), min_length=1, max_length=16)
    """Units of the tanh hidden layers, in the policy and in its critic."""
    steps: int = Field(150_000, ge=1)
    """Agent steps in a round; the last iteration is played to its end."""
    envs: int = Field(64, ge=1, le=65536)
    """Episodes under way at once, shared out among the env runners."""
    options: Options = Field(default_factory=dict)
    """Attributes of RLlib's `AlgorithmConfig`, such as `lr` and `gamma`."""


ControllerConfig = Annotated[
    Annotated[CmaConfig, Tag("cma")] | Annotated[RllibConfig, Tag("rllib")], Discriminator(kind_or("cma"))
]
