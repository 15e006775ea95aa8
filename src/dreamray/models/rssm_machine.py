"""The state-space model with World Machine as its memory."""

from typing import ClassVar

from dreamray.models.state_space import StateSpaceConfig, StateSpaceModel
from dreamray.models.world_machine import WorldMachine, WorldMachineConfig


class RssmMachineConfig(StateSpaceConfig, WorldMachineConfig):
    """The state-space model with World Machine's transformer in place of the LSTM."""

    DEFAULTS: ClassVar = {
        "always": {"dynamics": {"hidden": 64, "heads": 4, "attention": 8, "encoded": 64}},
        "images": {"dynamics": {"hidden": 128}},
    }


class RssmMachine(StateSpaceModel, WorldMachine):
    Config = RssmMachineConfig


KIND = RssmMachine
