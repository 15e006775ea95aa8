"""V, M and C as one unit, since each is only right beside the other two. An agent file holds one."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dreamray.agents.config import ControllerConfig
from dreamray.agents.controller import Controller
from dreamray.core.errors import InputError
from dreamray.core.layout import Layout
from dreamray.core.protocols import State
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import TensorFormat, under_prefix, with_prefix
from dreamray.envs.config import DreamConfig, EnvConfig
from dreamray.envs.dream import Dream
from dreamray.models.config import CodecConfig, DynamicsConfig, Precision
from dreamray.models.coverage import Coverage
from dreamray.models.encoders.codec import Codec
from dreamray.models.kinds import dynamics_class
from dreamray.models.products import cpu_precision

AGENT_FILE = "agent.safetensors"


class AgentSpec(Settings):
    """Everything about a bundle but its numbers."""

    spec: EnvSpec
    env: EnvConfig
    codec: CodecConfig
    dynamics: DynamicsConfig
    controller: ControllerConfig
    dream: DreamConfig


ADDED_TENSORS = {
    2: {"weights.dynamics.reward_offset": torch.zeros(()), "weights.dynamics.can_terminate": torch.ones(())}
}
_AGENT = TensorFormat("agent", 2, AgentSpec, "copy it again, or run `dreamray train` again", added=ADDED_TENSORS)


class Agent(nn.Module):
    episode_steps: Tensor
    chosen_temperature: Tensor
    goal: Tensor | None

    def __init__(self, agent_spec: AgentSpec) -> None:
        super().__init__()
        self.config = agent_spec
        spec = agent_spec.spec
        self.codec = Codec(spec, agent_spec.codec)
        self.dynamics = dynamics_class(agent_spec.dynamics.kind)(
            self.codec.layout, spec.action.size, agent_spec.dynamics
        )
        if has_habit := bool(agent_spec.dynamics.habit_weight):
            self.dynamics.grow_habit(Layout.of(spec.action))
        self.controller = Controller(self.dynamics.feature_size, spec.action, agent_spec.controller, has_habit)
        self.coverage = Coverage(self.codec.code_size + spec.action.size) if agent_spec.dream.penalty else None
        # The codes of some real first observations, for dreams to start from.
        self.first_codes = torch.zeros(1, self.codec.code_size)
        # An episode's time limit, in agent steps.
        self.register_buffer("episode_steps", torch.tensor(1))
        self.register_buffer("chosen_temperature", torch.tensor(1.0, dtype=torch.float64))
        # The code that a planner aims for unless it is given another.
        self.register_buffer(
            "goal", torch.zeros(self.codec.code_size) if agent_spec.controller.kind == "ilqr" else None
        )
        self._choose_precision(cpu_precision())
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.first_codes.device

    @property
    def plans(self) -> bool:
        """C is a planner, with a goal in place of weights."""
        return self.goal is not None

    @property
    def temperature(self) -> float:
        asked = self.config.dream.temperature
        return float(self.chosen_temperature) if asked == "auto" else asked

    @property
    def training_horizon(self) -> int:
        return min(self.config.dream.horizon, int(self.episode_steps))

    def on(self, device: str) -> Agent:
        """This bundle for the CPU; a copy for a GPU. Only workers hold copies, so all that is stored is the CPU's."""
        if device == "cpu":
            return self
        copy = Agent.restore(self.config, self.tensors()).to(device)
        copy.first_codes = copy.first_codes.to(device)
        copy._choose_precision("bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32")
        return copy

    def _choose_precision(self, fastest: Precision) -> None:
        asked = self.config.dream.precision
        # A planner's dream must be the one that it plans in.
        may_round = self.config.spec.all_images and not self.plans
        self.dynamics.precision = asked if asked != "auto" else fastest if may_round else "fp32"

    def dream(self, starts: State | None = None, **changes: Any) -> Dream:
        """Whole episodes from real first observations, unless told otherwise."""
        settings: dict[str, Any] = {"horizon": int(self.episode_steps), "temperature": self.temperature}
        return Dream(self.dynamics, starts or self.dynamics.start(self.first_codes), **settings | changes)

    def training_dream(self, starts: State | None = None, **changes: Any) -> Dream:
        """With `dream.penalty` and `dream.reward_cap`, which no score has."""
        penalty = None if self.coverage is None else self._penalty
        return self.dream(starts, penalty=penalty, reward_cap=self.config.dream.reward_cap, **changes)

    def _penalty(self, state: State, action: Tensor) -> Tensor:
        assert self.coverage is not None
        low, high = (self.dynamics.reward_range - self.dynamics.reward_offset).aminmax()
        unit = torch.stack([high - low, high.abs(), low.abs()]).amax()
        return self.coverage(torch.cat([self.dynamics.code(state), action], dim=1)) * (self.config.dream.penalty * unit)

    def tensors(self) -> dict[str, Tensor]:
        return {**with_prefix("weights", self.state_dict()), "first_codes": self.first_codes}

    @classmethod
    def restore(cls, agent_spec: AgentSpec, tensors: dict[str, Tensor]) -> Agent:
        """Copies the tensors, and leaves torch's random state as it was."""
        with torch.random.fork_rng(devices=[]):
            agent = cls(agent_spec)
        agent.load_state_dict(under_prefix("weights", tensors))
        agent.first_codes = tensors["first_codes"].clone()
        return agent

    def __reduce__(self) -> tuple[Any, ...]:
        # For the way to a worker: packed products cannot travel, and belong to the CPU that packed them.
        return Agent.restore, (self.config, self.tensors())

    def save(self, path: Path) -> None:
        _AGENT.write(path, self.config, self.tensors())

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> Agent:
        """From a run folder or an agent file."""
        path = Path(run).expanduser()
        if path.is_dir():
            path /= AGENT_FILE
        if not path.exists():
            raise InputError(f"there is no {path}; give an agent file, or a run folder that has finished a round")
        agent_spec, tensors = _AGENT.read(path)
        with _AGENT.building(path, tensors):
            return cls.restore(agent_spec, tensors)
