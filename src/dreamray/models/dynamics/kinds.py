"""The dynamics model of each `dynamics.kind`."""

from dreamray.models.dynamics.mdn_rnn import MdnRnn
from dreamray.models.dynamics.mixture_dynamics import MixtureDynamics
from dreamray.models.dynamics.world_machine import WorldMachine

DYNAMICS: dict[str, type[MixtureDynamics]] = {"mdn_rnn": MdnRnn, "world_machine": WorldMachine}
