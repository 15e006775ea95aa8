"""Settings of V and M."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from dreamray.core.settings import Settings, kind_or
from dreamray.models.machine.config import MachineConfig

Precision = Literal["fp32", "bf16", "int8"]


class CodecConfig(Settings):
    """V. These settings apply to images; vectors are only standardised."""

    code_size: int = Field(32, ge=1, le=1024)
    """Dimensions of z for each image."""
    channels: int = Field(32, ge=2, le=512)
    """Channels of the first convolution; the next two have 1.5 and 2 times as many."""
    kl_weight: float = Field(0.05, ge=0)
    """Weight of the KL term against the squared error summed over pixels."""
    rare_colour_weight: float = Field(0.5, ge=0, le=1)
    """A pixel weighs its colour's frequency to the minus this power, which keeps small things; 0 weighs all alike."""
    updates: int = Field(2000, ge=0)
    """Gradient updates in the first round."""
    later_updates: int = Field(500, ge=0)
    """Gradient updates in each later round."""
    batch: int = Field(64, ge=1, le=65536)
    """Frames in an update."""
    learning_rate: float = Field(2e-3, gt=0)
    """Peak rate of the first round; later rounds use half."""
    mixed_precision: bool = False
    """On a GPU, fit with bf16 products. At the default sizes that is slower."""


class MixtureDynamicsConfig(Settings):
    """M, of any kind."""

    hidden: int = Field(32, ge=1, le=4096)
    """Size of the memory h: the LSTM's units, or World Machine's latent state."""
    head: int = Field(96, ge=0, le=4096)
    """Hidden units of the heads, which also see z and the action; 0 gives the paper's linear heads on h."""
    mixtures: int = Field(3, ge=1, le=64)
    """Gaussians in the mixture."""
    joint_mixture: bool = False
    """Draw one Gaussian for all of z, not one for each dimension as the paper does."""
    features: Literal["z", "zh", "zhc"] = "zh"
    """What the controller sees: the code, with h, with the LSTM's cell too if there is one."""
    code_noise: float = Field(1.0, ge=0, le=10)
    """M trains on V's codes with this many times V's own noise, which keeps it from memorising frames."""
    jitter: float = Field(0.15, ge=0, le=10)
    """Noise on M's input alone, as a share of a typical step. M learns to undo it, so long dreams drift less."""
    end_weight: float = Field(2.0, ge=0)
    """Weight of the termination loss."""
    stray_ending: float = Field(0.0, ge=0, le=1)
    """Chance that a dream ends on each step past the range of codes seen. For tasks where ending is failing."""
    end_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout before the termination output, which otherwise memorises episodes."""
    foresight_weight: float = Field(0.0, ge=0)
    """Weight of predicting, linearly from h, whether the next actions end the episode soon."""
    foresight_steps: int = Field(12, ge=2)
    """How soon that is, in agent steps; at most half a window is used."""
    reward_weight: float = Field(5.0, ge=0)
    """Weight of the reward loss."""
    updates: int = Field(1500, ge=0)
    """Gradient updates in the first round."""
    later_updates: int = Field(1000, ge=0)
    """Gradient updates in each later round."""
    batch: int = Field(32, ge=1, le=65536)
    """Windows in an update."""
    window: int = Field(16, ge=1, le=4096)
    """Steps in a window."""
    learning_rate: float = Field(5e-3, gt=0)
    """Peak rate of the first round; later rounds use half."""
    optimizer: Literal["adamw", "soap"] = "adamw"
    """SOAP needs fewer updates on plenty of data. On little, its models go wild just outside what they have seen."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled, as AdamW's is."""
    mixed_precision: bool = False
    """On a GPU, fit with bf16 products if all observations are images."""


class MdnRnnConfig(MixtureDynamicsConfig):
    """M as an LSTM. This is the default kind."""

    kind: Literal["mdn_rnn"] = "mdn_rnn"
    """The MDN-RNN of World Models."""
    hidden: int = Field(32, ge=0, le=4096)
    """The LSTM's units. 0 leaves it out, which learns from fewer steps where an observation is the whole state."""

    stem: int = Field(0, ge=0, le=4096)
    """Units of a layer between the code and the LSTM; 0 feeds the code to it directly, as the paper does."""

    @model_validator(mode="after")
    def _something_sees_the_code(self) -> Self:
        if not self.hidden and not self.head:
            raise ValueError("hidden and head cannot both be 0")
        return self


class WorldMachineConfig(MixtureDynamicsConfig, MachineConfig):
    """M as a transformer over latent states, with the channels `code` and `action`."""

    kind: Literal["world_machine"] = "world_machine"
    """World Machine."""
    state_penalty: float = Field(1.0, ge=0)
    """Weight of the state's mean square. Without it the state saturates, and then forgets."""


dynamics_kind = kind_or("mdn_rnn")
DynamicsConfig = Annotated[
    Annotated[MdnRnnConfig, Tag("mdn_rnn")] | Annotated[WorldMachineConfig, Tag("world_machine")],
    Discriminator(dynamics_kind),
]
