"""Settings of C."""

from typing import Literal

from pydantic import Field

from dreamray.core.settings import Settings


class CmaConfig(Settings):
    """C, and the search that trains it."""

    kind: Literal["cma"] = "cma"
    """Evolved by CMA-ES."""
    arena: Literal["dream", "real"] = "dream"
    """Where candidates are scored. Real steps count against the budget."""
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
    """Dream episodes in one worker's task. Smaller spreads over more workers; larger runs faster on each."""
