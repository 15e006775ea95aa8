"""Training the controller while the loop goes on to collect and to fit the model.

The loop then plays with the controller of one cycle earlier. It does so at any number of workers, so the agent is the
same whether or not the two really run at once.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.base import Cycle, Trainer
from dreamray.core.seeds import seeded
from dreamray.core.threads import torch_threads
from dreamray.training.checkpoint import RunState
from dreamray.training.pools import WorkerPools
from dreamray.training.records import Progress
from dreamray.training.trained import Trained

# Before so many agent steps, one cycle's delay would be a large share of them.
LEAST_STEPS = 2000
# As a share of all real steps so far.
SMALL_CYCLE = 0.1
# A larger replay buffer would take too long to send in every cycle.
_MOST_BYTES_SENT = 2**28


@dataclass(frozen=True)
class _Training:
    """It carries all its state, so losing its worker costs only time."""

    cycle: Cycle
    saved: dict[str, Tensor]
    device: str

    def __call__(self) -> Trained:
        cycle = replace(self.cycle, payload=self.cycle.payload.on(self.device))
        agent = cycle.payload.agent
        with seeded(0), torch_threads(1):
            trainer = agent.controller.trainer(agent, cast(Any, None))
            trainer.load_state_dict(self.saved)
            trainer.begin(cycle)
            return Trained.by(trainer)


def goes_on_through_selection(progress: Progress) -> bool:
    """A round's agent may lack its last cycle, if that is a small part of the run and another round will use it."""
    cycle_steps = progress.round_steps / max(1, progress.round_cycles)
    return progress.round < progress.config.rounds and cycle_steps <= SMALL_CYCLE * progress.real_steps


def train_elsewhere(state: RunState, pools: WorkerPools, trainer: Trainer, cycle: Cycle) -> bool:
    """Gives whether it does. The agent and the trainer then stay as they are until `state.catch_up`."""
    config, progress = state.progress.config, state.progress
    overlaps = config.collect.every and progress.learned_steps >= LEAST_STEPS
    # No GPU has run this yet, so `device=auto` does not choose it.
    on_gpu = config.device == "cuda" and trainer.takes_a_gpu
    if not (trainer.needs_no_pools and (overlaps or on_gpu)) or progress.is_within_stage:
        return False
    workers = pools.fitter if on_gpu else pools.here if cycle.replay.nbytes > _MOST_BYTES_SENT else pools.learner
    payload = replace(cycle.payload, agent=Agent.restore(state.agent.config, state.agent.tensors()))
    alone = replace(cycle, payload=payload, replay=cycle.replay.detached())
    state.expect(workers.start(_Training(alone, trainer.state_dict(), workers.device)))
    if not overlaps:
        state.catch_up()
    return True
