"""What a controller of a plant is to achieve: a reward, and limits on what is observed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dreamray.agents.agent import Agent
from dreamray.agents.columns import Columns, in_order
from dreamray.core.errors import InputError, describe
from dreamray.data.timeline import Timeline
from dreamray.models.bootstrap import Bootstrap

RewardFunction = Callable[[Mapping[str, Tensor], Mapping[str, Tensor], Mapping[str, Tensor]], Any]

# Of finite differences, in units of a code and of an action. They are wide, so that a threshold has a slope too.
_CODE_NUDGE, _ACTION_NUDGE = 0.2, 0.05


class Goal:
    """Without a `function`, rewards are those that were learned from the log."""

    def __init__(self, agent: Agent, function: RewardFunction | None = None) -> None:
        self.columns = columns = Columns(agent.config.spec, agent.codec)
        self.function, self._actions, self._exogenous = function, agent.controller.layout, agent.codec.layout.exogenous
        limits: list[Any] = in_order(agent.config.limits, columns.obs + columns.action, "limits")[: len(columns.obs)]
        bounds = torch.tensor([each or (-torch.inf, torch.inf) for each in limits], dtype=torch.float64)
        # In units of the code.
        self.low, self.high = ((bounds.T - columns.centre) / columns.scale).float()

    def logged_rewards(self, log: Timeline) -> Tensor:
        if self.function is None:
            return log.reward
        # A gap's actions are interpolated, and a choice must be one or the other.
        return self.given_reward(log.z, self._actions.choose(*self._actions.split(log.action)), log.following)

    def is_outside(self, z: Tensor) -> Tensor:
        return ((z < self.low) | (z > self.high)).any(-1)

    @torch.no_grad()
    def reward(self, steps: Sequence[Tensor], learned: Bootstrap) -> Tensor:
        """Of codes, actions and next codes `[T, members, B, ...]`. Each of `learned` serves a share of the members."""
        if self.function is None:
            inputs = torch.cat(list(steps), dim=3).transpose(0, 1)
            return learned(inputs.reshape(learned.members, -1, inputs.shape[3])).view(inputs.shape[:3]).transpose(0, 1)
        return self.given_reward(*(part.flatten(0, 2) for part in steps)).view(steps[0].shape[:3])

    @torch.no_grad()
    def given_reward(self, z: Tensor, action: Tensor, following: Tensor) -> Tensor:
        assert self.function is not None
        given = self.columns.of_codes(z), self.columns.of_actions(action), self.columns.of_codes(following)
        try:
            rewards = torch.as_tensor(self.function(*given)).float()
        except KeyError as error:
            known = f"obs has {', '.join(self.columns.obs)}, and action has {', '.join(self.columns.action)}"
            raise InputError(f"the reward function asks for the column {error}; {known:.400}") from error
        except Exception as error:
            raise InputError(
                f"the reward function failed ({describe(error):.300}); it gets obs, action and next_obs as dicts of "
                "torch columns, with one number for each of many steps"
            ) from error
        if rewards.shape not in ((len(z),), (len(z), 1)):
            raise InputError(
                f"the reward function gave shape {tuple(rewards.shape)} for {len(z):,} steps; give one number for each"
            )
        if not rewards.isfinite().all():
            step = int(rewards.isfinite().flatten().int().argmin())
            shown = ", ".join(f"{name}={float(values[step]):.4g}" for name, values in (given[0] | given[1]).items())
            raise InputError(f"the reward function gave NaN or infinity at {shown:.300}; it must be finite everywhere")
        return rewards.flatten()

    def linearised(self, parts: Sequence[Tensor], learned: Bootstrap) -> Tensor:
        """The reward, with gradients from finite differences, so that any function will do."""
        plain, layout = [part.detach() for part in parts], self._actions
        total = self.reward(plain, learned)

        def add(place: int, column: int, slope: Tensor) -> None:
            nonlocal total
            total = total + slope * (parts[place][..., column] - plain[place][..., column])

        def with_values(place: int, span: slice, values: Tensor) -> Tensor:
            changed = plain[place].clone()
            changed[..., span] = values
            return self.reward([*plain[:place], changed, *plain[place + 1 :]], learned)

        own = [column for column in range(len(self.low)) if column not in self._exogenous]
        numbers = [(1, column) for column in range(layout.one_hot_size, layout.size)]
        for place, column in [(place, column) for place in (0, 2) for column in own] + numbers:
            span, nudge = slice(column, column + 1), _ACTION_NUDGE if place == 1 else _CODE_NUDGE
            low, high = plain[place][..., span] - nudge, plain[place][..., span] + nudge
            low, high = (low.clamp(min=-1), high.clamp(max=1)) if place == 1 else (low, high)
            add(place, column, (with_values(place, span, high) - with_values(place, span, low)) / (high - low)[..., 0])
        first = 0
        for size in layout.choices:
            for option, one_hot in enumerate(torch.eye(size)):
                add(1, first + option, with_values(1, slice(first, first + size), one_hot))
            first += size
        return total
