"""World Machine's transformer. Position t takes the state s_t and what is sensed at t, and gives s_t+1.

The same blocks run over whole sequences at once, and a step at a time on a ring of cached keys and values.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from dreamray.core.errors import InputError
from dreamray.core.protocols import State
from dreamray.models.machine.config import MachineConfig

# For each block, its six modulating vectors side by side; None where no channel conditions it.
Senses = Sequence[Tensor | None]
# From queries, keys and values side by side to what the queries attend to.
_Attend = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "clip": functional.hardtanh,
    "sin": torch.sin,
}
_attention = functional.scaled_dot_product_attention
_PLAIN_DROPOUT = 0.1
_QUERIES_AT_ONCE = 128


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _add_product(base: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`addcmul`, whose gradient takes twice as many passes as this one's."""
    return base + left * right


class _Block(nn.Module):
    """Pre-norm attention and feed-forward layers, each shifted, scaled and gated by what is sensed (adaLN)."""

    neutral: Tensor

    def __init__(self, size: int, condition_sizes: list[int]) -> None:
        super().__init__()
        self.condition_layers = [nn.Linear(inputs, 6 * size) for inputs in condition_sizes]
        self.conditions = nn.ModuleList(self.condition_layers)
        self.norms = nn.Parameter(torch.tensor([1.0, 0.0, 1.0, 0.0]).unsqueeze(1).repeat(1, size))
        self.attention_in, self.attention_out = nn.Linear(size, 3 * size, bias=False), nn.Linear(size, size, bias=False)
        nn.init.normal_(self.attention_out.weight, std=math.sqrt(2 / size))
        self.widen, self.narrow = nn.Linear(size, 4 * size), nn.Linear(4 * size, size)
        # Shifts of 0, and scales and gates of 1.
        self.register_buffer("neutral", torch.tensor([0.0, 1, 1, 0, 1, 1]).repeat_interleave(size), persistent=False)

    def bind(self) -> Callable[[Tensor, Tensor, _Attend], Tensor]:
        """The block as a function, with its weights looked up once: a step is too short to do that each time."""
        scale_1, shift_1, scale_2, shift_2 = self.norms
        attention_in, attention_out = self.attention_in.weight, self.attention_out.weight
        widen, narrow = (self.widen.weight, self.widen.bias), (self.narrow.weight, self.narrow.bias)
        linear, norm, shape, is_plain = functional.linear, torch.layer_norm, scale_1.shape, not self.conditions
        drop = partial(functional.dropout, p=_PLAIN_DROPOUT, training=self.training)
        add_product = _add_product if torch.is_grad_enabled() else torch.addcmul

        def block(h: Tensor, modulation: Tensor, attend: _Attend) -> Tensor:
            b1, g1, a1, b2, g2, a2 = modulation.chunk(6, -1)
            attended = attend(linear(add_product(b1, g1, norm(h, shape, scale_1, shift_1)), attention_in))
            h = add_product(h, a1, linear(attended, attention_out))
            wide = linear(add_product(b2, g2, norm(h, shape, scale_2, shift_2)), *widen)
            return add_product(h, a2, linear(drop(wide.relu()) if is_plain else functional.gelu(wide), *narrow))

        return block


class Transformer(nn.Module):
    """`channels` gives each one's number of columns. Its memory is a `State`, which `stepper` may overwrite."""

    slopes: Tensor

    def __init__(self, channels: Mapping[str, int], config: MachineConfig) -> None:
        super().__init__()
        self.config, self._activation = config, _ACTIVATIONS[config.activation]
        size, names = config.hidden, list(channels)
        if unknown := set(config.blocks) - {*names, "senses", "state", "plain"}:
            raise InputError(f"blocks names {min(unknown)!r}; choose from senses, state, plain, {', '.join(names)}")
        self._channels_of = [names if kind == "senses" else [kind] if kind in names else [] for kind in config.blocks]
        self._sees_state = [kind == "state" and kind not in names for kind in config.blocks]
        # Lists, because a channel's name need not be a legal module name.
        self._encoder_of = {name: perceptron(width, 2 * size, config.encoded) for name, width in channels.items()}
        self.encoders = nn.ModuleList(self._encoder_of.values())
        self.blocks = nn.ModuleList(
            _Block(size, [size] if sees_state else [config.encoded] * len(own))
            for own, sees_state in zip(self._channels_of, self._sees_state, strict=True)
        )
        slopes = 2 ** (-8 * torch.arange(1, config.heads + 1) / config.heads)
        self.register_buffer("slopes", slopes.view(-1, 1, 1), persistent=False)

    def sense(self, inputs: Mapping[str, Tensor], visible: Mapping[str, Tensor] | None = None) -> Senses:
        """Inputs are `[..., columns]` and flags `[...]`. A channel that is left out is hidden throughout."""
        flags = {name: flag.unsqueeze(-1) for name, flag in (visible or {}).items()}
        # Selected away, not multiplied by zero, so that a hidden NaN reaches neither outputs nor gradients.
        shown = {name: x.where(flags[name], 0) if name in flags else x for name, x in inputs.items()}
        encoded = {name: functional.silu(self._encoder_of[name](x)) for name, x in shown.items()}
        senses: list[Tensor | None] = []
        for block, names in zip(self._blocks, self._channels_of, strict=True):
            columns, weights = [], []
            for name, layer in zip(names, block.condition_layers, strict=False):
                if name in encoded:
                    # The bias is a column too, so one product serves all channels and hiding one costs little.
                    with_one = functional.pad(encoded[name], (0, 1), value=1.0)
                    columns.append(with_one.where(flags[name], 0) if name in flags else with_one)
                    weights += [layer.weight, layer.bias.unsqueeze(1)]
            senses.append(
                functional.linear(torch.cat(columns, -1), torch.cat(weights, 1), block.neutral) if columns else None
            )
        return senses

    def forward(self, states: Tensor, senses: Senses, local: bool = False, memory: State | None = None) -> Tensor:
        """All of `[B, T, size]` at once. A fresh `memory` is filled, so that steps can go on from the last."""
        steps, size, reach = states.shape[1], self.config.hidden, self.config.attention
        times = torch.arange(steps, device=states.device)
        # Queries go in stretches, each with the keys that it can reach, so that the cost is linear in the length.
        stretches = [
            (slice(first, first + _QUERIES_AT_ONCE), slice(max(0, first + 1 - reach), first + _QUERIES_AT_ONCE))
            for first in range(0, steps, _QUERIES_AT_ONCE)
        ]
        biases = [self._bias(times[asking, None] - times[asked]).unsqueeze(0) for asking, asked in stretches]

        def attend(layer: int, projected: Tensor) -> Tensor:
            by_head = projected.unflatten(2, (3, self.config.heads, -1))
            if memory is not None:
                ring, latest = memory[f"cache_{layer}"], by_head[:, -reach:, 1:].permute(0, 2, 3, 1, 4)
                memory[f"cache_{layer}"] = ring.index_copy(3, times[-reach:] % reach, latest.to(ring))
            if local or reach == 1:
                return projected[..., -size:]
            # Split before they are transposed, their gradients are joined in the order that the projection needs.
            query, key, value = (each.transpose(1, 2) for each in by_head.unbind(2))
            if len(stretches) == 1:  # The gradient of a slice is a copy, even if that is of everything.
                return _attention(query, key, value, biases[0]).transpose(1, 2).flatten(2)
            attended = [
                _attention(query[:, :, asking], key[:, :, asked], value[:, :, asked], bias).transpose(1, 2)
                for (asking, asked), bias in zip(stretches, biases, strict=True)
            ]
            return torch.cat(attended, dim=1).flatten(2)

        if memory is not None:
            memory["position"] = memory["position"] + steps
        return self._bind()(states.contiguous(), senses, attend)

    def fresh_memory(self, rows: int) -> State:
        config = self.config
        shape = (rows, 2, config.heads, config.attention, config.hidden // config.heads)
        caches = {f"cache_{layer}": self.slopes.new_zeros(shape) for layer in range(len(self.blocks))}
        return {**caches, "position": self.slopes.new_zeros(rows, dtype=torch.long)}

    def stepper(self) -> Callable[[Tensor, Senses, State], Tensor]:
        """A function from states `[B, size]` to the next, which also advances the memory.

        Each row has its own place in the ring, and a step costs the same however many came before.
        """
        run, heads, reach = self._bind(), self.config.heads, self.config.attention
        # Row p is for a row's position p, and from `reach` on for any later one with that remainder.
        positions = torch.arange(2 * reach, device=self.slopes.device).unsqueeze(1)
        ages = (positions - positions[:reach].T) % reach
        biases = self._bias(ages.where(ages <= positions, reach)).transpose(0, 1).unsqueeze(2).contiguous()

        def step(state: Tensor, senses: Senses, memory: State) -> Tensor:
            position, rows = memory["position"], len(state)
            slot = position % reach
            bias = biases.index_select(0, torch.minimum(position, slot + reach))
            index = slot.view(rows, 1, 1, 1, 1).expand(rows, 2, heads, 1, state.shape[1] // heads)
            # In place, unless a gradient needs the ring as it was.
            write = Tensor.scatter if torch.is_grad_enabled() else Tensor.scatter_

            def attend(layer: int, projected: Tensor) -> Tensor:
                projected = projected.view(rows, 3, heads, 1, -1)
                ring = memory[f"cache_{layer}"] = write(memory[f"cache_{layer}"], 3, index, projected[:, 1:])
                return _attention(projected[:, 0], ring[:, 0], ring[:, 1], bias).reshape(rows, -1)

            memory["position"] = position + 1
            return run(state, senses, attend)

        return step

    @property
    def _blocks(self) -> list[_Block]:
        return [block for block in self.blocks if isinstance(block, _Block)]

    def _bias(self, ages: Tensor) -> Tensor:
        """ALiBi, `[heads, *ages.shape]`, within the reach of attention."""
        return (-self.slopes * ages).masked_fill((ages < 0) | (ages >= self.config.attention), -math.inf)

    def _bind(self) -> Callable[[Tensor, Senses, Callable[[int, Tensor], Tensor]], Tensor]:
        layers = []
        for block, sees_state in zip(self._blocks, self._sees_state, strict=True):
            by_state = [(layer.weight, layer.bias + block.neutral) for layer in block.condition_layers if sees_state]
            layers.append((block.bind(), block.neutral, by_state))

        def run(state: Tensor, senses: Senses, attend: Callable[[int, Tensor], Tensor]) -> Tensor:
            h = state
            for layer, ((block, neutral, by_state), sensed) in enumerate(zip(layers, senses, strict=True)):
                modulation = functional.linear(functional.silu(state), *by_state[0]) if by_state else sensed
                h = block(h, neutral if modulation is None else modulation, partial(attend, layer))
            return self._activation(h)

        return run

    def in_sequence(self, state: Tensor, senses: Senses, steps: int, memory: State | None = None) -> Tensor:
        """The `[B, steps, size]` states after `state`, each from the one before. Senses are `[B, steps, ...]`."""
        step, outputs = self.stepper(), []
        memory = self.fresh_memory(len(state)) if memory is None else memory
        by_time = [[None] * steps if sensed is None else sensed.unbind(1) for sensed in senses]
        for sensed in zip(*by_time, strict=True):
            outputs.append(state := step(state, sensed, memory))
        return torch.stack(outputs, dim=1)


def shifted(first: Tensor, outputs: Tensor) -> Tensor:
    """The input states that `outputs` imply: `first` `[B, size]`, then all of them but the last."""
    return torch.cat([first.unsqueeze(1), outputs[:, :-1]], dim=1)
