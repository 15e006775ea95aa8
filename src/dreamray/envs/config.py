"""Settings of the real env and of the dream."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator, model_validator

from dreamray.core.settings import Options, Settings
from dreamray.envs.functions import is_object

# For an env that declares no time limit.
DEFAULT_MAX_STEPS = 10_000

_Side = Annotated[int, Field(ge=16, le=512, multiple_of=16)]
_Share = Annotated[float, Field(ge=0, le=1)]


class EnvConfig(Settings):
    """The real env, and how the agent sees it."""

    model_config = ConfigDict(allow_inf_nan=True)  # for kwargs; the other numbers have bounds

    id: str = ""
    """A gymnasium id, `module:Id` or `path/to/file.py:factory`. With none, a run learns from `collect.store` alone."""
    kwargs: Options = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make` or the factory."""
    keys: tuple[str, ...] | None = Field(None, min_length=1)
    """The keys of a Dict or Tuple observation to learn from, nested ones as `robot.arm` or `0`. Default: all."""
    exogenous: tuple[str, ...] = ()
    """The observation's keys, columns or places that no action affects. Default: the env's `metadata["exogenous"]`."""
    pixels: bool = False
    """Learn from what the env renders, in place of its observation."""
    labels: tuple[str, ...] = ()
    """Keys of the env's `info` to store with its frames. Those that `codec.losses` need are added."""
    action_repeat: int = Field(1, ge=1, le=1000)
    """Raw steps for which each action is held."""
    pedals: bool = False
    """Actions that go from zero upwards rest at zero, as a brake does. Random play often leaves them there."""
    max_steps: int | None = Field(None, ge=1)
    """Raw steps after which an episode is truncated. Default: the env's own limit, or 10,000."""
    image_size: tuple[_Side, _Side] = (64, 64)
    """Height and width that images are resized to; multiples of 16."""
    crop: tuple[_Share, _Share, _Share, _Share] = (0.0, 1.0, 0.0, 1.0)
    """Top, bottom, left and right edge of the part of an image to keep, as shares of its size."""
    rig: bool = False
    """There is only one of this env, as with hardware. It is made once, and plays one episode at a time."""
    batch: int = Field(16, ge=1, le=1024)
    """Copies of the env that one worker steps together. A rig has one."""
    timeout: float = Field(30.0, gt=0, le=1e6)
    """Seconds after which a step counts as hung, or four times as many for a reset. A rig's default is 1e6."""
    retries: int = Field(0, ge=0, le=100)
    """Times that the env is made again, and its episodes played again, after it raised or hung."""

    @model_validator(mode="before")
    @classmethod
    def _a_rig_is_alone(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if is_object(str(values.get("id", ""))):
            if values.get("kwargs") or values.get("rig") is False:
                raise ValueError("an env object is a rig, and takes no kwargs; give a function that makes the env")
        elif str(values.get("rig")).lower() not in ("true", "1", "yes", "on"):
            return values
        if values.get("retries"):
            raise ValueError("a rig is never made again, so it has no retries; set env.retries=0")
        # An alarm in the middle of a call to hardware is for its owner to ask for.
        return {"timeout": 1e6, **values, "rig": True, "batch": 1}

    @field_validator("keys", "exogenous", "labels", mode="before")
    @classmethod
    def _split_keys(cls, keys: object) -> object:
        if isinstance(keys, str | int | float):  # a Tuple's keys look like numbers
            keys = [key.strip() for key in str(keys).strip("[]").split(",")]
        return [str(key) if isinstance(key, int) else key for key in keys] if isinstance(keys, list) else keys

    @field_validator("crop")
    @classmethod
    def _crop_keeps_something(cls, crop: tuple[float, ...]) -> tuple[float, ...]:
        if crop[0] >= crop[1] or crop[2] >= crop[3]:
            raise ValueError("top must be less than bottom, and left less than right")
        return crop

    @property
    def step_limit(self) -> int:
        return self.max_steps or DEFAULT_MAX_STEPS


class DreamConfig(Settings):
    """The dream that the controller is trained in."""

    temperature: Annotated[float, Field(ge=0, le=100)] | Literal["auto"] = "auto"
    """Divides the mixture's logits and multiplies its variance. `auto` starts at 1 and follows the real checks."""
    penalty: float = Field(0.0, ge=0, le=100)
    """Taken off a dreamed step that the ensemble doubts far more than the data, in ranges of the reward."""
    curiosity: Annotated[float, Field(ge=0, le=1000)] | Literal["auto"] = "auto"
    """Typical rewards that a step also earns where the ensemble disagrees. `auto` pays while rewards are rare."""
    reward_cap: float | None = None
    """Reward above this is penalised in dreams, so that the controller cannot profit from the model's errors."""
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    """Of large products. `auto` is fp32 for vectors; for images, bf16 on a GPU and int8 on a CPU."""
