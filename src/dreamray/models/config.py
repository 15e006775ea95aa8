"""Settings of the encoder, and those that all dynamics models share."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, WrapValidator, model_validator

from dreamray.core.errors import InputError
from dreamray.core.kinds import KindConfig, Registry
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec

Precision = Literal["fp32", "bf16", "int8"]
_Share = Annotated[float, Field(ge=0, le=1)]


class LossConfig(Settings):
    """A loss on the encoder's code for the frames that have a label. Each is a table `[codec.losses.NAME]`."""

    kind: Literal["regression", "classification", "tda"] = "regression"
    """The first two read the label linearly from z. `tda` gives each class a place in z's first numbers."""
    label: str | None = None
    """A label of the episodes: from the logs, or a key of the env's `info`. Default: the table's NAME."""
    store: str | None = None
    """An episode store that holds the labelled frames. Default: the run's own episodes."""
    weight: float = Field(1.0, ge=0)
    """Against the encoder's squared error, which is summed over pixels or numbers."""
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
    """The encoder. Choices are their own code, and by default vectors are only standardised."""

    code_size: int = Field(32, ge=1, le=1024)
    """Dimensions of z for each image, and for each vector if there are `layers`."""
    layers: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((), max_length=16)
    """Hidden units of an autoencoder for each vector."""
    frames: Annotated[int, Field(ge=1, le=16)] | Literal["auto"] = 1
    """Observations that one code covers, ending in the newest. `auto` is 4 if random play shows 1 to be too few."""
    differences: bool = False
    """The encoder sees each older frame as its difference from the next."""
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


class DynamicsModelConfig(KindConfig):
    """The dynamics model, of any kind."""

    DEFAULTS: ClassVar = {
        "continuous actions": {"dynamics": {"window": 8, "batch": 64, "optimizer": "soap"}},
        "images": {
            "dynamics": {
                "code_noise": 0.7,
                "window": 32,
                "updates": 2000,
                "later_updates": 1500,
                "optimizer": "soap",
                "learning_rate": 3e-3,
                "weight_decay": 0.1,
                "end_weight": 0.5,
                "reward_weight": 1.0,
            }
        },
        "offline": {"dynamics": {"updates": 4000}},
        "frequent updates": {"dynamics": {"later_updates": 40}},
    }
    # The keys that the weights' shapes or meaning depend on, which a population's trials must agree in.
    SHAPING: ClassVar[tuple[str, ...]] = ("hidden", "head", "habit_weight")

    kind: str = ""
    """The model's name, or `module:Class` for your own."""
    joint: bool = False
    """Go on training the encoder while the dynamics model is fitted, so that z keeps what predicts."""
    habit_weight: float = Field(0.0, ge=0)
    """Weight of predicting the stored actions. Above 0, the controller learns a correction to that habit."""
    expectation: float = Field(0.0, ge=0, lt=1)
    """Share of the model's forecast in the code that an agent acts on. The new frame's code gives the rest."""
    code_noise: float = Field(1.0, ge=0, le=10)
    """The model trains on codes with this many times the encoder's own noise, so that it cannot memorise frames."""
    end_weight: float = Field(2.0, ge=0)
    """Weight of the termination loss."""
    reward_weight: float = Field(5.0, ge=0)
    """Weight of the reward loss."""
    updates: int = Field(1500, ge=0)
    """Gradient updates on the first episodes."""
    later_updates: int = Field(1000, ge=0)
    """Gradient updates in each later round, or for each `collect.every` steps."""
    restart_every: int = Field(0, ge=0)
    """Every so many rounds, the model and the controller begin anew, on all data so far. 0 never does."""
    batch: int = Field(32, ge=1, le=65536)
    """Windows in an update."""
    window: int = Field(16, ge=1, le=4096)
    """Steps in a window."""
    learning_rate: float = Field(5e-3, gt=0)
    """Peak rate on the first episodes; later updates use half."""
    optimizer: Literal["adamw", "soap"] = "adamw"
    """SOAP needs fewer updates on plenty of data. On little, its models go wild just outside what they have seen."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled, as AdamW's is."""
    mixed_precision: bool = False
    """On a GPU, fit with bf16 products if all observations are images."""

    def check(self, run: Any, spec: EnvSpec) -> None:
        if (chosen := spec.choice_keys) and not DYNAMICS.find(self.kind).takes_choices:
            raise InputError(
                f"dynamics.kind={self.kind} predicts only numbers, and observation {chosen[0]!r} is discrete; "
                "choose another kind, or leave it out with env.keys"
            )
        if spec.names.exogenous and not (DYNAMICS.find(self.kind).takes_exogenous and not run.codec.layers):
            raise InputError(
                f"dynamics.kind={self.kind} would let actions move what is exogenous, as would codec.layers; "
                "use mlp, or on logs linear or narx"
            )

    def restarts_in(self, round_number: int) -> bool:
        return round_number > 1 and self.restart_every > 0 and round_number % self.restart_every == 0


DYNAMICS = Registry("dynamics", "dreamray.models", "DynamicsModel")
DynamicsConfig = Annotated[SerializeAsAny[DynamicsModelConfig], WrapValidator(DYNAMICS.validate)]
