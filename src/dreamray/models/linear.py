"""A linear model with lags (ARX), for a plant's logs. Exogenous numbers follow from their own past alone."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dreamray.core.episode import Batch
from dreamray.core.errors import InputError
from dreamray.core.layout import Layout
from dreamray.core.names import DAY
from dreamray.core.protocols import State, Step
from dreamray.core.spaces import EnvSpec
from dreamray.data.timeline import Timeline
from dreamray.models.base import DynamicsModel
from dreamray.models.bootstrap import Bootstrap, Design
from dreamray.models.config import DynamicsModelConfig
from dreamray.models.encoders.vector import spread
from dreamray.models.history import DEPTH, LAGS, TIME_SCALES, History, columns

MAX_COLUMNS = 64
HARMONICS = 8

_TRAINING_MEMBERS, _JUDGING_MEMBERS, _REWARD_MEMBERS = 16, 24, 4
_REWARD_UNITS = 384
# The plain model's prior is this many times narrower than the members'.
_CAUTION = 5.0
# In standard deviations of the log. It only keeps an unstable member's numbers finite.
_FARTHEST = 100.0
_IDLE = (
    "joint habit_weight code_noise end_weight reward_weight updates later_updates restart_every batch learning_rate "
    "optimizer weight_decay"
)


class LinearConfig(DynamicsModelConfig):
    """Linear in the last steps and in running averages. It is an ensemble, and is fitted to a whole log at once."""

    DEFAULTS: ClassVar = {"always": {"dynamics": {"window": 96}, "dream": {"penalty": 0.0}, "workers": 0}}
    SHAPING: ClassVar = ()

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(_IDLE.split(), f"dynamics.kind={self.kind} is fitted in one go, and has no such setting")

    def check(self, run: Any, spec: EnvSpec) -> None:
        if not (run.is_offline and spec.is_table and run.codec.frames in (1, "auto") and not run.codec.layers):
            raise InputError(
                f"dynamics.kind={self.kind} is for logs of plain numbers, with no env or encoder; choose another kind"
            )
        if run.controller.kind != "bptt":
            raise InputError(
                f"dynamics.kind={self.kind} needs controller.kind=bptt; leave that out, or use dynamics.kind=mlp"
            )
        if (count := len(spec.obs_names) + spec.action.size) > MAX_COLUMNS:
            raise InputError(
                f"dynamics.kind={self.kind} takes up to {MAX_COLUMNS} columns, and the logs have {count:,}; "
                "import those that matter, or use dynamics.kind=mlp"
            )


class Linear(DynamicsModel):
    """The state is `z`, and its `History` as `h`.

    A controller learns on one ensemble, and another judges it. Both dream beside the log; `imagine` uses a plain fit.
    """

    Config: ClassVar[type[DynamicsModelConfig]] = LinearConfig
    takes_choices, takes_exogenous, has_memory, fits_a_timeline = False, True, True, True
    units = 0

    is_exogenous: Tensor
    shown: Tensor
    noise: Tensor
    unit_weight: Tensor

    def __init__(self, code: Layout, action_size: int, config: LinearConfig) -> None:
        super().__init__(code, action_size, config)
        self.history, self.noise_size = History(action_size), code.size
        channels = torch.arange(code.size + action_size)
        outside, acted = torch.isin(channels, torch.tensor(code.exogenous)), channels >= code.size
        own, now = ~outside & ~acted, torch.ones(action_size, dtype=torch.bool)
        shown = columns((own, 3, (3, 12, 48)), (acted, LAGS, (3, 12, 48)), (outside, 1, (12,)))
        self._linear_inputs = torch.cat([columns((~outside, LAGS, TIME_SCALES), (outside, 2, TIME_SCALES)), now])
        self._unit_inputs = torch.cat([columns((own, 1, (3, 6)), (acted, 0, (3, 6, 12)), (outside, 1, ())), now])
        self.training_members, self.judging_members = map(self.new_members, (_TRAINING_MEMBERS, _JUDGING_MEMBERS))
        self.plain = self.new_members(1)
        alone = torch.cat([columns((outside, LAGS, TIME_SCALES)), ~now])
        self.outside, step = (
            Bootstrap(1, code.size, alone, alone, 0),
            torch.ones(code.size + len(own), dtype=torch.bool),
        )
        self.training_rewards = Bootstrap(_REWARD_MEMBERS, 1, step, step, _REWARD_UNITS)
        self.judging_rewards = Bootstrap(_REWARD_MEMBERS, 1, step, step, _REWARD_UNITS)
        self.feature_size = int(shown.sum())
        self.register_buffer("is_exogenous", outside[: code.size], persistent=False)
        self.register_buffer("shown", shown.nonzero()[:, 0], persistent=False)
        self.register_buffer("unit_weight", torch.zeros(()))
        self.register_buffer("noise", torch.zeros(code.size))

    def new_members(self, count: int) -> Bootstrap:
        return Bootstrap(count, self.layout.size, self._linear_inputs, self._unit_inputs, self.units)

    def design(self, log: Timeline, memories: Tensor) -> Design:
        """A row for each of the log's. What recurs daily, such as people's hours, must not be put down to actions."""
        angles = log.times[:, None] % DAY / DAY * 2 * np.pi * np.arange(1, HARMONICS + 1)
        is_resolved = np.tile(np.arange(1, HARMONICS + 1) * 3 <= (log.steps_a_day or 0), 2)
        cycle = torch.tensor(np.hstack([np.sin(angles), np.cos(angles)]) * is_resolved, dtype=torch.float32)
        # A slow average hardly varies in a closed loop, so its own spread would let it have any weight at all.
        scales = torch.cat([log.spreads.repeat_interleave(DEPTH), log.spreads[self.layout.size :]])
        return Design(torch.cat([memories, log.action], dim=1), log.following - log.z, log.blocks, cycle, scales)

    def fit(self, log: Timeline, unit_weight: float = 0.0) -> None:
        """Draws from torch's generator."""
        design = self.design(log, self.history.along(log)).only(log.settled(LAGS))
        for members in (self.training_members, self.judging_members):
            members.fit(design, unit_weight)
        # With no log beside it, a model has no clock, and starts from a history that never was.
        cautious = design._replace(cycle=design.cycle[:, :0], scales=design.scales * _CAUTION)
        self.outside.fit(cautious)
        self.plain.fit(cautious, unit_weight * _CAUTION)
        self.unit_weight.fill_(unit_weight)
        self.noise.copy_((design.targets - self._change(design.inputs)).square().mean(0).sqrt())

    def fit_rewards(self, steps: Tensor, rewards: Tensor, blocks: Tensor) -> None:
        """Each of `steps` is a code, an action and the next code."""
        scale = rewards.std(correction=0)
        for members in (self.training_rewards, self.judging_rewards):
            members.fit(
                Design(
                    steps, (rewards[:, None] - rewards.mean()) / (scale + 1e-30), blocks, steps[:, :0], spread(steps)
                ),
                1.0,
            )
            for values in (members.weights, members.bias, members.of_units):
                values.mul_(scale)
            members.bias.add_(rewards.mean())

    def start(self, code: Tensor) -> State:
        return {"z": code, "h": self.history.start(code)}

    def action_at_rest(self) -> Tensor | None:
        return self.history.usual_action.unsqueeze(0)

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        return {"z": next_code, "h": self.history(state["h"], action.expand(*next_code.shape[:-1], -1), next_code)}

    def features(self, state: State) -> Tensor:
        return state["h"].index_select(-1, self.shown)

    def last_action(self, state: State) -> Tensor:
        return state["h"][..., self.layout.size * DEPTH :: DEPTH]

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        change = self._change(torch.cat([state["h"], action], dim=1))
        return self.arrive(state, action, state["z"] + change + self.noise * noise * temperature**0.5)

    def arrive(self, state: State, action: Tensor, code: Tensor) -> Step:
        """The step that ends at this code."""
        code = self.bounded(code)
        reward = self.judging_rewards(torch.cat([state["z"], action, code], dim=1)).mean(0)[:, 0]
        return Step(self.observe(state, action, code), reward, torch.zeros_like(reward))

    def bounded(self, code: Tensor) -> Tensor:
        return functional.hardtanh(code, -_FARTHEST, _FARTHEST)

    def loss(self, codes: Tensor, batch: Batch, guesses: Tensor | None = None) -> dict[str, Tensor]:
        raise InputError(f"dynamics.kind={self.config.kind} is fitted to a whole log at once, and has no loss")

    def _change(self, inputs: Tensor) -> Tensor:
        return torch.where(self.is_exogenous, self.outside(inputs)[0], self.plain(inputs)[0])


KIND = Linear
