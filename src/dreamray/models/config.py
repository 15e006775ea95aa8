"""Settings of V and M."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from dreamray.core.settings import Options, Settings, kind_or
from dreamray.models.machine.config import MachineConfig

Precision = Literal["fp32", "bf16", "int8"]
_Share = Annotated[float, Field(ge=0, le=1)]


class LossConfig(Settings):
    """A loss on V's code for the frames that have a label. Each is a table `[codec.losses.NAME]`."""

    kind: Literal["regression", "classification", "tda"] = "regression"
    """The first two read the label linearly from z. `tda` gives each class a place in z's first numbers."""
    label: str | None = None
    """A label of the episodes: from the logs, or a key of the env's `info`. Default: the table's NAME."""
    store: str | None = None
    """An episode store that holds the labelled frames. Default: the run's own episodes."""
    weight: float = Field(1.0, ge=0)
    """Against V's squared error, which is summed over pixels or numbers."""
    batch: int = Field(64, ge=2, le=65536)
    """Labelled frames in an update."""
    classes: int = Field(2, ge=2, le=10_000)
    """Of `classification`, whose labels count from 0."""
    centres: tuple[float | tuple[float, ...], ...] = ()
    """Of `tda`: for each class from 0, a number or a list of them."""
    widths: tuple[float | tuple[float, ...], ...] = ()
    """Of `tda`: standard deviations, in the form of `centres`."""

    @model_validator(mode="after")
    def _each_class_has_a_place(self) -> Self:
        forms = {len(value) if isinstance(value, tuple) else 0 for value in self.centres + self.widths}
        if self.kind == "tda" and not (len(self.centres) == len(self.widths) > 0 and len(forms) == 1):
            raise ValueError("tda needs centres and widths of one form, as in centres=[-10,10] widths=[0.2,0.2]")
        if self.kind != "tda" and forms:
            raise ValueError("centres and widths are for kind=tda")
        return self


class Region(Settings):
    box: tuple[_Share, _Share, _Share, _Share]
    weight: float = Field(ge=0)


class CodecConfig(Settings):
    """V. Choices are their own code, and by default vectors are only standardised."""

    code_size: int = Field(32, ge=1, le=1024)
    """Dimensions of z for each image, and for each vector if there are `layers`."""
    layers: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((), max_length=16)
    """Hidden units of an autoencoder for each vector."""
    frames: int = Field(1, ge=1, le=16)
    """Observations that one code covers: the newest, and those just before it. Two show speeds."""
    differences: bool = False
    """V sees each older frame as its difference from the next."""
    likelihood: Literal["gaussian", "bernoulli"] = "gaussian"
    """Of a pixel: squared error, or the cross-entropy that suits black and white."""
    losses: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], LossConfig] = Field(default_factory=dict, max_length=100)
    """Further losses on labelled frames, by name."""
    channels: int = Field(32, ge=2, le=512)
    """Channels of the first convolution; the next two have 1.5 and 2 times as many."""
    kl_weight: float = Field(0.05, ge=0)
    """Weight of the KL term against the squared error summed over pixels."""
    rare_colour_weight: float = Field(0.5, ge=0, le=1)
    """A pixel weighs its colour's frequency to the minus this power, which keeps small things; 0 weighs all alike."""
    regions: tuple[Region, ...] = Field((), max_length=100)
    """Each is `{ box = [top, bottom, left, right], weight = W }`, in shares of the image. Weight 0 hides it."""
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


class DynamicsModelConfig(Settings):
    """M, of any kind."""

    joint: bool = False
    """Go on training V while M is fitted, so that z keeps what predicts."""
    habit_weight: float = Field(0.0, ge=0)
    """Weight of predicting the stored actions. Above 0, each round's C is a new correction on top of that habit."""
    expectation: float = Field(0.0, ge=0, lt=1)
    """Share of M's forecast in the code that an agent acts on. V's code of the new frame gives the rest."""
    code_noise: float = Field(1.0, ge=0, le=10)
    """M trains on V's codes with this many times V's own noise, which keeps it from memorising frames."""
    end_weight: float = Field(2.0, ge=0)
    """Weight of the termination loss."""
    stray_ending: float = Field(0.0, ge=0, le=1)
    """Chance that a dream ends on each step past the range of codes seen. For tasks where ending is failing."""
    reward_weight: float = Field(5.0, ge=0)
    """Weight of the reward loss."""
    updates: int = Field(1500, ge=0)
    """Gradient updates in the first round."""
    later_updates: int = Field(1000, ge=0)
    """Gradient updates in each later round."""
    restart_every: int = Field(0, ge=0)
    """Every so many rounds, M and C begin again as in the first, on all data so far. 0 never does."""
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

    def restarts_in(self, round_number: int) -> bool:
        return round_number > 1 and self.restart_every > 0 and round_number % self.restart_every == 0


class MixtureDynamicsConfig(DynamicsModelConfig):
    """M with a memory, and a mixture over the next code."""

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
    jitter: float = Field(0.15, ge=0, le=10)
    """Noise on M's input alone, as a share of a typical step. M learns to undo it, so long dreams drift less."""
    end_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout before the termination output, which otherwise memorises episodes."""
    foresight_weight: float = Field(0.0, ge=0)
    """Weight of predicting, linearly from h, whether the next actions end the episode soon."""
    foresight_steps: int = Field(12, ge=2)
    """How soon that is, in agent steps; at most half a window is used."""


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


class E2cConfig(DynamicsModelConfig):
    """M as locally linear dynamics of z, with no memory."""

    kind: Literal["e2c"] = "e2c"
    """Embed to Control."""
    hidden: int = Field(64, ge=1, le=4096)
    """Units in each of the two hidden layers that give the matrices."""
    head: int = Field(64, ge=1, le=4096)
    """Hidden units for the reward and termination."""
    loss: Literal["consistent", "published"] = "consistent"
    """`consistent` predicts each window's codes from its first. `published` is the paper's bound on single steps."""
    system_noise: Literal["zero", "learned"] = "learned"
    """H, the covariance of the noise on a step: none, or a diagonal that is learned."""
    curvature_weight: float = Field(10.0, ge=0)
    """Of `consistent`: the penalty on matrices that stop holding a short way from their code."""
    reconstruction_weight: float = Field(0.0, ge=0, le=1)
    """Of `consistent`: the share of the decoder's gradient that reaches the encoder."""
    agreement_weight: float = Field(0.25, ge=0)
    """Of `published`: lambda, the weight of the KL term between the predicted and the encoded next code."""


PLUGIN = "module:Class"


class PluginConfig(MixtureDynamicsConfig):
    """M as a class of your own."""

    kind: str = Field(PLUGIN, pattern=r"^[\w.]+:\w+$")
    """A subclass of `dreamray.MixtureDynamics`."""
    options: Options = Field(default_factory=dict)
    """Its own settings."""


def dynamics_kind(section: Any) -> str:
    kind = kind_or("mdn_rnn")(section)
    return PLUGIN if ":" in kind else kind


DynamicsConfig = Annotated[
    Annotated[MdnRnnConfig, Tag("mdn_rnn")]
    | Annotated[WorldMachineConfig, Tag("world_machine")]
    | Annotated[E2cConfig, Tag("e2c")]
    | Annotated[PluginConfig, Tag(PLUGIN)],
    Discriminator(dynamics_kind),
]
