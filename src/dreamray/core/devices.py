"""Moving work to a GPU, and replaying it there without Python's overhead."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def cuda_works() -> bool:
    """Torch also counts a GPU that its build has no kernels for, so one is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add(1).all())
    except RuntimeError:
        return False


def moved[Value](value: Value, device: torch.device | str) -> Value:
    """The same nest of dicts, lists, tuples and dataclasses, with its tensors on `device`."""
    nest: Any = value
    if isinstance(nest, Tensor):
        nest = nest.to(device)
    elif isinstance(nest, dict):
        nest = {key: moved(inner, device) for key, inner in nest.items()}
    elif hasattr(nest, "_make"):
        nest = nest._make(moved(inner, device) for inner in nest)
    elif isinstance(nest, list | tuple):
        nest = type(nest)(moved(inner, device) for inner in nest)
    elif dataclasses.is_dataclass(value):
        nest = dataclasses.replace(nest, **moved(vars(nest), device))
    return nest


@cache
class _Recorder:
    """All graphs of a process share one stream and one memory pool, so recording another allocates nothing."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.last: torch.cuda.CUDAGraph | None = None  # a pool lives as long as one of its graphs


def run_and_record(work: Callable[[], None]) -> Callable[[], None]:
    """Run `work` once, and return a CUDA graph that does it again. Graphs must be replayed one at a time.

    `work` must write its results into tensors that exist already, and never wait for the GPU.
    """
    recorder, graph = _Recorder(), torch.cuda.CUDAGraph()
    recorder.stream.wait_stream(torch.cuda.current_stream())
    # Not `torch.cuda.graph`, which empties the allocator's cache each time.
    with torch.cuda.stream(recorder.stream):
        work()
        graph.capture_begin(recorder.last.pool() if recorder.last else None, capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(recorder.stream)
    recorder.last = graph
    return graph.replay


def graphed(work: Callable[..., Sequence[Tensor]]) -> Callable[..., Sequence[Tensor]]:
    """On a GPU, `work` is recorded once for each shape of its inputs, and replayed. It must never wait for the GPU."""
    graphs: dict[Any, tuple[list[Tensor], list[Tensor], Callable[[], None]]] = {}

    def record(given: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor], Callable[[], None]]:
        inputs, outputs = [each.clone() for each in given], list[Tensor]()

        def in_place() -> None:
            results = [each.detach() for each in work(*inputs)]
            outputs[:] = outputs or map(torch.empty_like, results)
            torch._foreach_copy_(outputs, results)

        return inputs, outputs, run_and_record(in_place)

    def replayed(*given: Tensor) -> Sequence[Tensor]:
        if not has_graphs(given[0]):
            return work(*given)
        if (shapes := tuple(each.shape for each in given)) in graphs:
            torch._foreach_copy_(graphs[shapes][0], given)
            graphs[shapes][2]()
        else:
            graphs[shapes] = record(given)
        return [each.clone() for each in graphs[shapes][1]]

    return replayed


def has_graphs(tensor: Tensor) -> bool:
    return tensor.is_cuda
