"""An agent as one ONNX graph, from a raw observation and a memory to a raw action and the next memory."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dreamray.agents.agent import Agent
from dreamray.agents.columns import ActionColumns, flat
from dreamray.agents.policies import Perceiving
from dreamray.core.errors import InputError, RunError, describe, require_extra
from dreamray.core.files import write_atomically
from dreamray.core.silence import silenced
from dreamray.core.spaces import Route
from dreamray.core.tensor_file import with_prefix
from dreamray.envs.actions import Actions, Scaled
from dreamray.envs.observations import Image, Observations, Vector, resize
from dreamray.envs.one_hot import OneHot


def export_onnx(run: str | os.PathLike[str], file: str | os.PathLike[str]) -> Path:
    """Inputs are `obs`, or `obs.KEY` for each key learned from, and `memory`, which is zeros at an episode's start.

    Outputs are `action`, or `action.KEY` for each part, and `next_memory`. Run it once for every step of the env.
    A plant's agent takes NaN for a lost sensor and may be given `applied`, and it also gives `outside`.
    """
    require_extra("onnx", "exporting to ONNX", "onnx", "onnxscript")
    path = Path(file).expanduser()
    if path.suffix.lower() != ".onnx" or not path.parent.is_dir():
        raise InputError(f"cannot write {path}; name a file that ends in .onnx, in a folder that exists")
    agent = Agent.load(run)
    if agent.controller.plans:
        raise InputError(
            "a planner searches at each step, which an ONNX graph cannot; use dreamray.load for this agent"
        )
    graph = _Graph(agent).eval()
    try:
        with silenced(), torch.no_grad():
            program = torch.onnx.export(
                graph, graph.example, input_names=graph.inputs, output_names=graph.outputs, dynamo=True, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"torch cannot export this model ({describe(error.__cause__ or error):.300})") from error
    assert program is not None
    # Each node would carry a stack trace, with this machine's paths.
    importlib.import_module("onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
    model, names = program.model_proto, agent.config.spec.names
    for key, own in {"obs": names.obs, "action": names.action}.items():
        if own:
            model.metadata_props.add(key=key, value=json.dumps(own))
    if "applied" in graph.inputs:  # An input with a stored value need not be given.
        unknown = graph.example[graph.inputs.index("applied")].numpy()
        model.graph.initializer.append(importlib.import_module("onnx.numpy_helper").from_array(unknown, "applied"))
    try:
        write_atomically(path, model.SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}); name another file") from error
    return path


class _Graph(nn.Module):
    """The memory is whether the episode has begun, the steps that the action has been held, and the policy's own."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        spec, self.agent, self._policy = agent.config.spec, agent, Perceiving(agent)
        observations, actions = Observations(spec), Actions(spec.action).parts
        self._keys, self._repeat = list(spec.shapes), spec.action_repeat
        self._columns = [columns for _, columns in actions.values()]
        self.seeing = nn.ModuleList(_Seeing(observations.parts[key]) for key in self._keys)
        self.playing = nn.ModuleList(_Playing(part) for part, _ in actions.values())
        self.inputs = [*(_name("obs", observations.routes[key]) for key in self._keys), "memory"]
        self.outputs = [*(_name("action", route) for route in actions), "next_memory"]
        raw = [torch.from_numpy(np.zeros(spec.parts[key].shape, spec.parts[key].dtype)) for key in self._keys]
        with torch.no_grad():
            state = self._state(raw)
            # Twice, so that the dynamics model has packed its weights.
            _, memory = self._policy.act(state, self._policy.act(state, self._policy.initial(1))[1])
        self._forms = {key: (value.shape, value.dtype) for key, value in memory.items()}
        self.example = (*raw, torch.zeros(2 + sum(value.numel() for value in memory.values())))
        self._applied = ActionColumns(spec) if agent.dynamics.fits_a_timeline else None
        if self._applied:
            self.inputs, self.outputs = [*self.inputs, "applied"], [*self.outputs, "outside"]
            self.example += (torch.full((len(spec.action_names),), torch.nan),)
            self._range = agent.known_range()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        count, sizes = len(self._keys), [shape.numel() for shape, _ in self._forms.values()]
        state, (begun, held, kept) = self._state(list(inputs[:count])), inputs[count].split([1, 1, sum(sizes)])
        seen, extras = flat(state)[0] if self._applied else begun, []
        if self._applied:
            state |= {"applied": self._applied.to_model(inputs[-1].double().unsqueeze(0)), "may_have_blanks": seen}
            extras = [(seen < self._range[0]) | (seen > self._range[1])]
        pieces = zip(self._forms.items(), kept.split(sizes), strict=True)
        memory = {key: piece.reshape(shape).to(dtype, copy=True) for (key, (shape, dtype)), piece in pieces}
        first, later = (self._policy.act(state, given)[1] for given in (self._policy.initial(1), memory))
        first_flat, later_flat = (torch.cat([m[key].flatten().float() for key in self._forms]) for m in (first, later))
        kept = torch.where(held > 0, kept, torch.where(begun > 0, later_flat, first_flat))
        action = dict(zip(self._forms, kept.split(sizes), strict=True))["action"]
        held = torch.where(held + 1 < self._repeat, held + 1, 0)
        raw = [playing(action[columns]) for playing, columns in zip(self.playing, self._columns, strict=True)]
        return *raw, torch.cat([torch.ones_like(begun), held, kept]), *extras

    def _state(self, raw: list[Tensor]) -> dict[str, Tensor]:
        seen = zip(self._keys, self.seeing, raw, strict=True)
        return with_prefix("obs", {key: seeing(value).unsqueeze(0) for key, seeing, value in seen})


class _Seeing(nn.Module):
    """A part's `to_model` in torch, from that part's own numbers."""

    def __init__(self, part: OneHot | Vector) -> None:
        super().__init__()
        self._part = part
        if isinstance(part, OneHot):
            self._owners, self._values = torch.from_numpy(part.owners), torch.from_numpy(part.values)
        elif isinstance(part, Image):
            height, width = (window.stop - window.start for window in part.window)
            self._down, self._across = _resizing(height, width, part.size)
            # Of its two ways to round, OpenCV takes halves upwards only when it halves an image.
            self._nudge = 0.01 if (height / 2, width / 2) == part.size else 0.0

    def forward(self, raw: Tensor) -> Tensor:
        part = self._part
        if isinstance(part, OneHot):
            return (raw.flatten().long()[self._owners] == self._values).float()
        if not isinstance(part, Image):
            return raw.flatten().double()
        image = raw.float().movedim(part.axes, (0, 1))[part.window]
        image = image.reshape(*image.shape[:2], -1).permute(2, 0, 1)
        if not part.fits_bytes:
            return (self._down @ image @ self._across.T).permute(1, 2, 0)
        image = ((image - part.black) * part.gain).round().clamp(0, 255)
        return (self._down @ image @ self._across.T + self._nudge).round().permute(1, 2, 0)


class _Playing(nn.Module):
    """A part's `to_raw` in torch."""

    def __init__(self, part: OneHot | Scaled) -> None:
        super().__init__()
        self._part, self._dtype = part, torch.from_numpy(np.zeros((), part.space.dtype)).dtype
        if isinstance(part, OneHot):
            self._values = torch.from_numpy((part.owners == np.unique(part.owners)[:, None]) * part.values)
        else:
            self._low, self._high = torch.from_numpy(part.low), torch.from_numpy(part.high)

    def forward(self, action: Tensor) -> Tensor:
        if isinstance(self._part, OneHot):
            raw = (self._values * action.long()).sum(1)
        else:
            raw = self._low + (action.double() + 1) / 2 * (self._high - self._low)
            raw = (raw if self._dtype.is_floating_point else raw.round()).maximum(self._low).minimum(self._high)
        return raw.to(self._dtype).reshape(self._part.space.shape)


def _resizing(height: int, width: int, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """OpenCV's resize is one matrix down and one across. They are read off it, a lit row or column at a time."""
    down = [resize(np.tile(row[:, None, None], (1, width, 1)), *size)[:, 0, 0] for row in np.eye(height, dtype="f")]
    across = [resize(np.tile(row[None, :, None], (height, 1, 1)), *size)[0, :, 0] for row in np.eye(width, dtype="f")]
    return torch.from_numpy(np.stack(down, axis=1)), torch.from_numpy(np.stack(across, axis=1))


def _name(stem: str, route: Route) -> str:
    return ".".join(map(str, (stem, *route)))
