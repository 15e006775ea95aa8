"""The encoder, the dynamics model and the controller as one unit, since each is only right beside the other two."""

import os
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from dreamray.agents.base import Controller
from dreamray.agents.config import CONTROLLERS, AnyControllerConfig
from dreamray.agents.network import NetworkController
from dreamray.core.errors import InputError
from dreamray.core.format_1 import upgrade_sections
from dreamray.core.layout import Layout
from dreamray.core.limits import Changes, Limits
from dreamray.core.protocols import State
from dreamray.core.seeds import seeded
from dreamray.core.settings import Settings
from dreamray.core.spaces import EnvSpec
from dreamray.core.tensor_file import TensorFormat, under_prefix, with_prefix
from dreamray.envs.config import DreamConfig, EnvConfig
from dreamray.envs.dream import Dream
from dreamray.models.base import DynamicsModel
from dreamray.models.config import DYNAMICS, CodecConfig, DynamicsConfig, Precision
from dreamray.models.encoders.vector import spread
from dreamray.models.ensemble import Ensemble
from dreamray.models.products import cpu_precision
from dreamray.models.world_model import WorldModel

AGENT_FILE = "agent.safetensors"


class AgentSpec(Settings):
    """Everything about an agent but its numbers."""

    spec: EnvSpec
    env: EnvConfig
    codec: CodecConfig
    dynamics: DynamicsConfig
    controller: AnyControllerConfig
    dream: DreamConfig
    limits: Limits = Field(default_factory=dict)
    max_change: Changes = Field(default_factory=dict)


def upgrade_agent(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """From format 1. The header has the sections of an `AgentSpec`, perhaps among others."""
    upgrade_sections(header)
    tensors |= {"weights.dynamics.reward_offset": torch.zeros(()), "weights.dynamics.can_terminate": torch.ones(())}
    if "weights.goal" in tensors:
        for key in under_prefix("weights.controller", tensors):
            del tensors[f"weights.controller.{key}"]
        tensors["weights.controller.goal"] = tensors.pop("weights.goal")
    if (steps := tensors.pop("weights.coverage.anchors", None)) is not None:
        # The file has a sample of the data's steps, and the model knows what follows them.
        del tensors["weights.coverage.radius"]
        with seeded(0), torch.no_grad():
            agent = Agent(
                AgentSpec.model_validate({name: header[name] for name in header.keys() & AgentSpec.model_fields})
            )
            agent.load_state_dict(under_prefix("weights", tensors), strict=False)
            code, action = steps.tensor_split([agent.codec.code_size], dim=1)
            change = agent.dynamics.expect(agent.dynamics.start(code), action)["z"] - code
            assert agent.ensemble is not None
            agent.ensemble.fit(steps, change / spread(change))
        tensors |= with_prefix("weights.ensemble", agent.ensemble.state_dict())


_AGENT = TensorFormat("agent", 2, AgentSpec, "copy it again, or run `dreamray train` again", upgrade=upgrade_agent)


class Agent(nn.Module):
    episode_steps: Tensor
    chosen_temperature: Tensor

    def __init__(self, config: AgentSpec) -> None:
        super().__init__()
        self.config, spec = config, config.spec
        kind: type[DynamicsModel] = DYNAMICS.find(config.dynamics.kind)
        self.codec = kind.Encoder(spec, config.codec)
        self.dynamics = kind(self.codec.layout, spec.action.size, config.dynamics)
        if config.dynamics.habit_weight:
            self.dynamics.grow_habit(Layout.of(spec.action))
        self.controller: Controller = CONTROLLERS.find(config.controller.kind)(config, self.dynamics)
        self.ensemble = self.new_ensemble() if config.dream.penalty else None
        # The codes of some real first observations, for dreams to start from.
        self.first_codes = torch.zeros(1, self.codec.code_size)
        # An episode's time limit, in agent steps.
        self.register_buffer("episode_steps", torch.tensor(1))
        self.register_buffer("chosen_temperature", torch.tensor(1.0, dtype=torch.float64))
        self._choose_precision(cpu_precision())
        self.eval()

    def world_model(self) -> WorldModel:
        """It shares this agent's weights."""
        return WorldModel(self.codec, self.dynamics, self.config.dynamics.expectation)

    def new_ensemble(self) -> Ensemble:
        return Ensemble(self.codec.code_size + self.config.spec.action.size, self.codec.code_size)

    @property
    def device(self) -> torch.device:
        return self.first_codes.device

    @property
    def network(self) -> NetworkController:
        """The controller, where it must be one with a flat vector of weights."""
        assert isinstance(self.controller, NetworkController)
        return self.controller

    @property
    def follows_goals(self) -> bool:
        return self.controller.goal is not None

    @property
    def is_built_in(self) -> bool:
        """A plug-in may keep state in Python, which a tape of its step would miss."""
        return self.config.dynamics.kind in DYNAMICS.names and self.config.controller.kind in CONTROLLERS.names

    @property
    def temperature(self) -> float:
        asked = self.config.dream.temperature
        return float(self.chosen_temperature) if asked == "auto" else asked

    def on(self, device: str) -> Agent:
        """This agent for the CPU; a copy for a GPU. Only workers hold copies, so all that is stored is the CPU's."""
        if device == "cpu":
            return self
        copy = Agent.restore(self.config, self.tensors()).to(device)
        copy.first_codes = copy.first_codes.to(device)
        copy._choose_precision("bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32")
        return copy

    def known_range(self) -> Tensor:
        """`[2, numbers]`, for an observation of plain numbers: the lowest and highest that the model knows."""
        return torch.cat(list(self.codec.decode(self.dynamics.code_range).values()), dim=1)

    def _choose_precision(self, fastest: Precision) -> None:
        asked = self.config.dream.precision
        # A planner's dream must be the one that it plans in.
        has_exact_numbers = self.codec.layout.continuous > self.codec.learned_size * self.codec.is_noisy
        is_coarse = self.config.spec.all_images or (self.dynamics.learns_online and not has_exact_numbers)
        may_round = is_coarse and not self.controller.plans
        self.dynamics.precision = asked if asked != "auto" else fastest if may_round else "fp32"

    def dream(self, starts: State | None = None, **changes: Any) -> Dream:
        """Whole episodes from real first observations, unless told otherwise."""
        settings: dict[str, Any] = {"horizon": int(self.episode_steps), "temperature": self.temperature}
        return Dream(self.dynamics, starts or self.dynamics.start(self.first_codes), **settings | changes)

    def training_dream(self, starts: State | None = None, **changes: Any) -> Dream:
        """With `dream.penalty` and `dream.reward_cap`, which no score has."""
        penalty = None if self.ensemble is None else self._penalty
        return self.dream(starts, penalty=penalty, reward_cap=self.config.dream.reward_cap, **changes)

    def _penalty(self, code: Tensor, action: Tensor) -> Tensor:
        assert self.ensemble is not None
        low, high = (self.dynamics.reward_range - self.dynamics.reward_offset).aminmax()
        unit = torch.stack([high - low, high.abs(), low.abs()]).amax()
        return self.ensemble.outside(code, action) * (self.config.dream.penalty * unit)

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
