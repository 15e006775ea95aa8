"""Settings of a World Machine, as a dream and on plain sequences."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from dreamray.core.settings import Settings

_Share = Annotated[float, Field(ge=0, le=1)]


class MachineConfig(Settings):
    """The transformer, and the stages of its training protocol."""

    hidden: int = Field(32, ge=1, le=4096)
    """Size of the latent state."""
    blocks: tuple[str, ...] = Field(("senses", "state"), min_length=1, max_length=64)
    """What conditions each block: `senses` (all channels), one channel's name, `state`, or `plain` for nothing."""
    heads: int = Field(2, ge=1, le=256)
    """Attention heads; they must divide `hidden`."""
    attention: int = Field(4, ge=1, le=4096)
    """Steps that a step attends to, itself included; 1 is local mode."""
    encoded: int = Field(10, ge=1, le=4096)
    """Size that each channel is encoded to."""
    activation: Literal["tanh", "clip", "sin"] = "tanh"
    """What bounds the state."""
    state_discovery: bool = True
    """Train on a table of guessed states, which each pass improves. If off, they are computed step by step."""
    discovery_passes: int = Field(1, ge=0, le=4096)
    """Passes without gradient that improve the guesses before each update."""
    mask_rate: tuple[_Share, _Share] = (0.0, 0.0)
    """Each batch hides a share of every channel's steps, drawn from this range. Actions are never hidden."""
    segments: int = Field(1, ge=1, le=4096)
    """Each batch is broken at random into this many pieces, and attention stops at a break."""
    fast_forward: bool = True
    """A piece starts from the state that the one before ended in, with gradient, not from the table's."""
    recall_past: int = Field(0, ge=0, le=256)
    """Training-only heads that recall earlier steps from the state."""
    recall_future: int = Field(0, ge=0, le=256)
    """The same for later steps."""
    recall_stride: int = Field(3, ge=1)
    """Steps between two recall heads."""
    input_noise: float = Field(0.0, ge=0)
    """Standard deviation of noise on the channels, which are then clipped to the range seen."""
    state_noise: float = Field(0.0, ge=0)
    """The same on the table's states."""
    local_chance: _Share = 0.0
    """Share of batches that are trained in local mode."""

    @field_validator("blocks", mode="before")
    @classmethod
    def _split_blocks(cls, blocks: object) -> object:
        return [name.strip() for name in blocks.strip("[]").split(",")] if isinstance(blocks, str) else blocks

    @field_validator("mask_rate", mode="before")
    @classmethod
    def _one_rate_is_a_range(cls, rate: object) -> object:
        return (rate, rate) if isinstance(rate, int | float) else rate

    @model_validator(mode="after")
    def _heads_divide_the_state(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        return self


class SequenceConfig(MachineConfig):
    """A World Machine on plain sequences. The defaults are the `best` recipe."""

    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed gives the same model."""
    updates: int = Field(520, ge=1)
    """Gradient updates, rounded up to whole epochs."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the sequences, in place of `updates`."""
    batch: int = Field(32, ge=1, le=65536)
    """Sequences in an update."""
    window: int = Field(32, ge=2, le=4096)
    """Longer sequences are cut to a random stretch of this many steps."""
    optimizer: Literal["soap", "adamw"] = "soap"
    """SOAP is Adam in a rotated basis: dearer for each update, and needing several times fewer."""
    learning_rate: float = Field(3e-3, gt=0)
    """Peak rate."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled weight decay."""
    schedule: Literal["cosine", "restarts", "constant"] = "cosine"
    """A warm-up and one decay to zero; a decay that restarts every `restart_epochs`; or neither."""
    restart_epochs: int = Field(5, ge=1)
    """See `schedule`."""
    gradient_limit: float = Field(1.0, ge=0)
    """Gradients are scaled down to this norm; 0 leaves them."""
    keep_best: bool = True
    """End with the weights of the epoch that had the lowest validation loss."""
    standardise: bool = True
    """Train on each column less its mean, over its spread."""
    rollout_steps: int = Field(20, ge=0, le=4096)
    """The multi-step loss: blind steps that are trained through in a row. It grows to this many."""
    rollout_starts: int = Field(2, ge=1, le=4096)
    """Rollouts from each sequence in an update."""
    rollout_consistency: float = Field(1.0, ge=0)
    """Weight of keeping a rollout's states near those that were discovered with the data in sight."""


# What each recipe changes in the defaults.
RECIPES: dict[str, dict[str, Any]] = {
    "best": {},
    "long": {"updates": 2600, "rollout_steps": 30},
    "tutorial": {
        **{"attention": 99, "mask_rate": (0, 1), "segments": 2, "recall_past": 5, "recall_future": 5},
        **{"input_noise": 0.1, "discovery_passes": 0, "local_chance": 0, "window": 99, "epochs": 20, "batch": 32},
        **{"learning_rate": 2e-3, "schedule": "restarts", "gradient_limit": 0, "standardise": False},
        **{"rollout_steps": 0, "optimizer": "adamw", "recall_stride": 3},
    },
}
