"""Replaying a step of a few rows on a CPU without the Python around its kernels, as a CUDA graph does on a GPU.

A step is recorded as the torch calls that it makes. Views, calls on weights alone and calls whose results go unused are
left out, and the rest write into the tensors of the recording. The kernels are the same, and so are the results.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dreamray.core.protocols import State, copied

# From states to states. It may overwrite those that it is given.
Work = Callable[..., Sequence[State]]

# Recording costs about as much as this many replays save.
CALLS_BEFORE_RECORDING = 50
# With more rows, the kernels take most of the time, and reusing freed memory is quicker than keeping every tensor.
MOST_ROWS = 16

# These read a tensor's form and none of its values.
_QUERIES = {"__get__", "__len__", "dim", "size", "numel", "stride", "is_contiguous", "is_floating_point"}
_FILLS = {f"{fill}_like" for fill in ("empty", "zeros", "ones", "full")} | {"new_empty", "new_zeros", "new_ones"}
# The shapes that these give depend on values.
_UNSTEADY = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_COPIES = {"clone", "contiguous", "reshape", "flatten", "to", "float", "double", "long"}


class Taped:
    """`work` on a CPU, replayed once it has been called often with the same shapes, and just called if it cannot be.

    It must depend only on the given tensors and on weights that stay as they are, and change nothing else.
    Call it in inference mode.
    """

    def __init__(self, work: Work) -> None:
        self._work, self._calls = work, Counter[tuple]()
        self._tapes: dict[tuple, Work] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own tapes, since one holds the tensors that it writes to."""
        return vars(self) | {"_tapes": {}}

    def __call__(self, *given: State) -> Sequence[State]:
        form = tuple([(key, value.shape, value.dtype) for state in given for key, value in state.items()])
        if tape := self._tapes.get(form):
            return tape(*given)
        self._calls[form] += 1
        if self._calls[form] >= CALLS_BEFORE_RECORDING:
            is_small = all(value.is_cpu and len(value) <= MOST_ROWS for state in given for value in state.values())
            self._tapes[form] = (is_small and record(self._work, *given)) or self._work
        return self._work(*given)


def record(work: Work, *example: State) -> Work | None:
    """None if `work` draws random numbers, reads values into Python, or changes a tensor that outlives it."""
    rng_state = torch.get_rng_state()
    # Only tensors made outside inference mode count their changes.
    with torch.inference_mode(False), torch.no_grad():
        try:
            first, recorder = _Recorder(work, example), _Recorder(work, example)
            # Torch does not report every call. What `from_numpy` makes looks like a weight, but is new each time.
            if first.weights != recorder.weights or not torch.get_rng_state().equal(rng_state):
                return None
        except RuntimeError:
            return None
        finally:
            torch.set_rng_state(rng_state)
    inputs, outputs = recorder.inputs, recorder.outputs
    places = list(_tensors(inputs))
    calls = _needed(recorder.calls, _storages(inputs), _storages(outputs))
    kernels = list(map(_kernel, calls))

    def replay(*given: State) -> Sequence[State]:
        torch._foreach_copy_(places, [value for state in given for value in state.values()])
        for kernel in kernels:
            kernel()
        return list(map(copied, outputs))

    # A kernel that failed to write its result would pass the check if the recorded one were still there.
    for made in _tensors([call.result for call in calls if call.makes]):
        made.zero_()
    agrees = all(map(torch.equal, _tensors(replay(*example)), _tensors(first.outputs), strict=True))
    return replay if agrees else None


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    # These are storages, so that a tensor and its views count as one.
    reads: set[int]
    makes: set[int]
    changes: set[int]


class _Recorder(TorchFunctionMode):
    """One run of `work`. It keeps every tensor alive, so that no two of them ever have the same storage."""

    def __init__(self, work: Work, example: Sequence[State]) -> None:
        super().__init__()
        self.inputs, self.calls = list(map(copied, example)), list[_Call]()
        self._own = _storages(self.inputs)
        with self:
            self.outputs = work(*map(dict, self.inputs))
        self.weights = _storages(self.outputs).union(*(call.reads for call in self.calls)) - self._own

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in _QUERIES:
            return function(*args, **kwargs)
        given = list(_tensors([args, kwargs]))
        versions = list(map(_version, given))
        result = function(*args, **kwargs)
        reads, gives = _storages(given), _storages(result)
        changes = _storages([each for each, before in zip(given, versions, strict=True) if _version(each) != before])
        # Such a call gives a number or an array, which the Python after it may depend on.
        escapes = bool(reads) and not (gives or changes)
        has_mask = name == "__getitem__" and any(index.dtype == torch.bool for index in given[1:])
        if name in _UNSTEADY or has_mask or "generator" in kwargs or changes - self._own or escapes:
            raise RuntimeError(f"{name} cannot be replayed")
        self._own |= (makes := gives - reads)
        self.calls.append(_Call(function, args, kwargs, result, set() if name in _FILLS else reads, makes, changes))
        return result


def _needed(calls: list[_Call], inputs: set[int], outputs: set[int]) -> list[_Call]:
    """The calls that lead from these storages to those. The results of the others are in place already."""
    varying, wanted = inputs.union(*(call.changes for call in calls)), set(outputs)
    repeated, needed = [], []
    for call in calls:
        if (call.reads | call.makes | call.changes) & varying:
            varying |= call.makes
            repeated.append(call)
    for call in reversed(repeated):
        if (call.makes | call.changes) & wanted and (call.changes or any(map(Tensor.numel, _tensors(call.result)))):
            wanted |= call.reads
            needed.append(call)
    return needed[::-1]


def _kernel(call: _Call) -> Callable[[], object]:
    """The leanest way to make the call again and leave its result where it was."""
    name, args, kwargs, result = call.function.__name__, call.args, call.kwargs, call.result
    if name.rstrip("_") in _ARITHMETIC and isinstance(args[-1], int | float) and args[0].dtype == torch.float32:
        # Torch would make a tensor of the number in each call, which takes longer than the arithmetic.
        args = (*args[:-1], torch.tensor(args[-1], dtype=torch.float32))
    again = partial(call.function, *args, **kwargs)
    if not call.makes:
        return again
    if not isinstance(result, Tensor):
        return lambda: torch._foreach_copy_(list(_tensors(result)), list(_tensors(again())))
    if "zeros" in name or "empty" in name:
        return result.zero_
    if name in _COPIES:
        return partial(result.view(args[0].shape).copy_, args[0])
    if call.function is Tensor.where:  # As a function, it takes the condition first.
        args = (args[1], args[0], *args[2:])
    options = {key: value for key, value in kwargs.items() if key != "inplace"}
    for library in (torch._C._VariableFunctions, torch._C._nn):
        with suppress(AttributeError, TypeError, RuntimeError):
            # An operator that takes no `out` gives NotImplemented.
            if (direct := partial(getattr(library, name), *args, **options, out=result))() is result:
                return direct
    return lambda: result.copy_(again())


def _tensors(nest: Any) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        if not nest.is_mkldnn:  # Packed weights have no storage, and never change.
            yield nest
    elif isinstance(nest, list | tuple | dict):
        for inner in nest.values() if isinstance(nest, dict) else nest:
            yield from _tensors(inner)


def _storages(nest: Any) -> set[int]:
    return {each.untyped_storage()._cdata for each in _tensors(nest)}


def _version(tensor: Tensor) -> int:
    """Changing an inference tensor outside inference mode raises an error, so it needs no count."""
    return 0 if tensor.is_inference() else tensor._version
