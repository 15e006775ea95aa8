"""The baselines that show whether the dynamics model's memory is what the controller lives on."""

from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.core.protocols import State, Step
from dreamray.core.seeds import seeded
from dreamray.core.tensor_file import under_prefix, with_prefix
from dreamray.models.base import DynamicsModel


class Onlooking(DynamicsModel):
    """Dreams as the trained model does, and shows a controller z alone, or another model's view of those steps."""

    def __init__(self, trained: DynamicsModel, onlooker: DynamicsModel | None) -> None:
        super().__init__(trained.layout, trained.action_size, trained.config)
        self.load_state_dict(trained.state_dict(), strict=False)  # its units and bounds
        self.trained, self.onlooker = trained, onlooker
        self.noise_size, self.has_memory = trained.noise_size, trained.has_memory
        self.feature_size = onlooker.feature_size if onlooker else trained.layout.size

    def start(self, code: Tensor) -> State:
        return self.trained.start(code) | with_prefix(
            "seen", self.onlooker.start(code.clone()) if self.onlooker else {}
        )

    def observe(self, state: State, action: Tensor, next_code: Tensor) -> State:
        return self.trained.observe(state, action, next_code) | self._look(state, action, next_code)

    def shape_noise(self, uniform: Tensor) -> Tensor:
        return self.trained.shape_noise(uniform)

    def imagine(
        self, state: State, action: Tensor, noise: Tensor, temperature: float, end_noise: Tensor | None = None
    ) -> Step:
        step = self.trained.imagine(state, action, noise, temperature, end_noise)
        return step._replace(state=step.state | self._look(state, action, self.trained.code(step.state)))

    def features(self, state: State) -> Tensor:
        return self.onlooker.features(under_prefix("seen", state)) if self.onlooker else self.trained.code(state)

    def _look(self, state: State, action: Tensor, code: Tensor) -> State:
        seen = self.onlooker.observe(under_prefix("seen", state), action, code.clone()) if self.onlooker else {}
        return with_prefix("seen", seen)


def baselines(agent: Agent) -> dict[str, DynamicsModel]:
    """What a controller sees, by name. All dream in the trained dynamics model."""
    with seeded(0):
        untrained = Agent(agent.config).dynamics
    trained = agent.dynamics
    return {
        "The encoder and the dynamics model": trained,
        "The encoder only": Onlooking(trained, None),
        "An untrained dynamics model": Onlooking(trained, untrained),
    }
