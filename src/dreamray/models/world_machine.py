"""World Machine as a dream: the memory is its latent state `h`, and a ring of attention's keys and values."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from dreamray.core.episode import Batch
from dreamray.core.protocols import State
from dreamray.models.machine.config import MachineConfig
from dreamray.models.machine.protocol import training_pass
from dreamray.models.machine.recall import Recall
from dreamray.models.machine.transformer import Transformer
from dreamray.models.mixture_dynamics import MixtureDynamics, MixtureDynamicsConfig, Pack, Remember


class WorldMachineConfig(MixtureDynamicsConfig, MachineConfig):
    """World Machine: a transformer over latent states, with the channels `code` and `action`."""

    DEFAULTS: ClassVar = {
        "always": {"dynamics": {"blocks": ["senses"], "encoded": 32}},
        "images": {"dynamics": {"hidden": 128, "heads": 4, "attention": 8, "encoded": 64}},
    }
    SHAPING: ClassVar = (*MixtureDynamicsConfig.SHAPING, "blocks", "heads", "encoded", "recall_past", "recall_future")

    state_penalty: float = Field(1.0, ge=0)
    """Weight of the state's mean square. Without it the state saturates, and then forgets."""

    def idle_keys(self) -> dict[str, str]:
        rules = [
            (not self.state_discovery, "discovery_passes", "dynamics.state_discovery is off"),
            (self.segments == 1, "fast_forward", "dynamics.segments is 1"),
            (not (self.recall_past or self.recall_future), "recall_stride", "there are no recall heads"),
        ]
        return super().idle_keys() | {key: reason for holds, key, reason in rules if holds}


class WorldMachine(MixtureDynamics):
    """Its channels are `code` and `action`. A dreamed code is fed back as seen, so it knows which outcome was drawn."""

    Config = WorldMachineConfig
    config: WorldMachineConfig

    def start(self, code: Tensor) -> State:
        return super().start(code) | self.transformer.fresh_memory(len(code))

    def build_memory(self, code_size: int, action_size: int) -> None:
        self.guess_size = self.config.hidden
        self.transformer = Transformer({"code": code_size, "action": action_size}, self.config)
        self.recall = Recall.wanted(code_size, self.config)
        self._memory_keys = list(self.transformer.fresh_memory(0))

    def _remember_all(
        self, current: Tensor, codes: Tensor, batch: Batch, guesses: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        assert guesses is not None
        inputs, ranges = {"code": current, "action": batch.action}, {"code": self.code_range}
        outputs = training_pass(self.transformer, guesses[:, :-1].clone(), inputs, {"code": batch.valid}, ranges)
        guesses[:, 1:] = outputs.detach()
        terms = {"state": self.config.state_penalty * outputs[batch.valid].square().mean()}
        if self.recall:
            terms["recall"] = self.recall.loss(outputs, codes, batch.seen, lead=1)
        return outputs, terms

    def _pack_memory(self, pack: Pack, input_range: Tensor) -> Remember:
        step, sense = self.transformer.stepper(), self.transformer.sense

        @torch.no_grad()
        def remember(state: State, action: Tensor) -> State:
            memory = {key: state[key] for key in self._memory_keys}
            h = step(state["h"], sense({"code": state["z"], "action": action}), memory)
            return {"h": h, **memory}

        return remember


KIND = WorldMachine
