"""A frozen linear layer, packed for the fastest product at a given precision."""

from collections.abc import Callable

import torch
from torch import Tensor

from dreamray.models.config import Precision

Product = Callable[[Tensor], Tensor]

# Below this many weights, converting the input costs more than a narrower product saves.
_MIN_WEIGHTS_TO_NARROW = 40_000
# With AVX-512 but no VNNI, int8 is only 1.4 times as fast as fp32, so it takes more to repay that.
_MIN_WEIGHTS_WITHOUT_VNNI = 100_000
# With so few outputs, a product is twice as fast if it gives the rows side by side.
_FEW_OUTPUTS = 4


def cpu_precision() -> Precision:
    """The fastest precision of this CPU, from its flags and never from a timing."""
    # Where a CPU has bf16 it has VNNI too, and int8 is then nearly twice as fast.
    return "int8" if torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2") else "fp32"


def make_product(weight: Tensor, bias: Tensor, low: Tensor, high: Tensor, precision: Precision) -> Product:
    """`x @ weight.T + bias` from and to fp32, for inputs whose columns lie between `low` and `high`.

    On a GPU, int8 means bf16.
    """
    weight, bias = weight.detach(), bias.detach()
    if precision == "fp32" or weight.numel() < _min_weights_to_narrow(weight):
        return _exact_product(weight, bias)
    if precision == "bf16" or weight.is_cuda:
        weight, bias = weight.bfloat16(), bias.bfloat16()
        return lambda x: torch.nn.functional.linear(x.bfloat16(), weight, bias).float()
    return _int8_product(weight, bias, low, high)


def _min_weights_to_narrow(weight: Tensor) -> int:
    flags = torch.cpu.get_capabilities()
    gains_little = weight.is_cpu and flags.get("avx512_f") and not flags.get("avx512_vnni")
    return _MIN_WEIGHTS_WITHOUT_VNNI if gains_little else _MIN_WEIGHTS_TO_NARROW


def _exact_product(weight: Tensor, bias: Tensor) -> Product:
    if len(weight) <= _FEW_OUTPUTS:
        return lambda x: torch.addmm(bias.unsqueeze(1), weight, x.T).T
    columns = weight.T.contiguous()
    return lambda x: torch.addmm(bias, x, columns)


def _int8_product(weight: Tensor, bias: Tensor, low: Tensor, high: Tensor) -> Product:
    # Inputs get 7 bits: without VNNI, pairs of 8-bit products overflow their 16-bit sum.
    levels = 126
    step = (high - low).clamp(min=1e-6) / levels
    stepped = weight * step
    weight_step = (stepped.abs().amax(1) / 127).clamp(min=1e-12)
    integers = (stepped / weight_step.unsqueeze(1)).round()
    # Rounded weights then act only on an input's distance from zero, or from the nearest bound to zero.
    anchor = torch.zeros_like(low).clamp(low, high)
    anchor_level = ((anchor - low) / step).round()
    offset = bias + weight @ anchor - (integers @ anchor_level) * weight_step
    packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
    zero_points = torch.zeros(len(weight), dtype=torch.int64)
    gain, shift = 1 / step, anchor_level - anchor / step + 0.5

    def product(x: Tensor) -> Tensor:
        x = torch.addcmul(shift, x, gain).clamp_(0, 127).to(torch.int8).view(torch.uint8)  # uint8 is slower to make
        return torch.ops.onednn.qlinear_pointwise(
            x, 1.0, 0, packed, weight_step, zero_points, offset, 1.0, 0, torch.float32, "none", [], ""
        )

    return product
