"""The settings that all controllers share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny, WrapValidator

from dreamray.core.errors import InputError
from dreamray.core.kinds import KindConfig, Registry
from dreamray.core.spaces import EnvSpec


class ControllerConfig(KindConfig):
    """The controller, of any kind."""

    # The keys that the weights' shapes or meaning depend on, which a population's trials must agree in.
    SHAPING: ClassVar[tuple[str, ...]] = ("layers",)
    # The key that the report raises for a controller that is undertrained.
    AMOUNT: ClassVar[str] = ""
    # Why it cannot be trained in the real env; empty if it can.
    WHY_NOT_REAL: ClassVar[str] = "it is trained in the dream"

    kind: str = ""
    """The controller's name, or `module:Class` for your own."""
    arena: Literal["dream", "real"] = "dream"
    """Where the controller is trained, if its kind allows both. Real steps count against the budget."""

    def check(self, run: Any, spec: EnvSpec) -> None:
        if self.arena == "real" and self.WHY_NOT_REAL:
            able = " or ".join(name for name, config in CONTROLLERS.configs().items() if not config.WHY_NOT_REAL)
            raise InputError(f"controller.kind={self.kind} has no real arena, since {self.WHY_NOT_REAL}; use {able}")

    def real_steps(self, episode_steps: float, action_repeat: int) -> float:
        """The raw steps of a round in the real arena, if episodes are that long."""
        return 0


class LongDreamConfig(ControllerConfig):
    """A controller that learns from the return of long dreams, or of real episodes."""

    DEFAULTS: ClassVar = {
        "continuous actions": {"controller": {"horizon": 100}},
        "images": {"controller": {"horizon": 80, "fresh_starts": 0.1}},
    }
    WHY_NOT_REAL: ClassVar = ""

    horizon: int = Field(150, ge=1, le=1_000_000)
    """Agent steps in a training dream, at most an episode's."""
    fresh_starts: float = Field(0.5, ge=0, le=1)
    """Share of those dreams that start where episodes do. The rest start at any stored step."""

    def idle_keys(self) -> dict[str, str]:
        unused = ("horizon", "fresh_starts") if self.arena == "real" else ()
        return dict.fromkeys(unused, "the controller is trained in the real env")


CONTROLLERS = Registry("controller", "dreamray.agents", "Controller")
AnyControllerConfig = Annotated[SerializeAsAny[ControllerConfig], WrapValidator(CONTROLLERS.validate)]
