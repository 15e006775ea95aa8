import pytest
import torch

from dreamray.models.products import cpu_precision, make_product


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.01), ("int8", 0.02)])
@pytest.mark.parametrize("outputs", [3, 600])
def test_products_are_close_to_the_exact_one(precision, tolerance, outputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, 200), torch.randn(outputs)
    low = torch.randn(200) - 1
    high = low + 2 * torch.rand(200)
    high[0] = low[0]  # an input that never varies
    inputs = low + (high - low) * torch.rand(8, 200)
    inputs[0], inputs[1] = low, high  # where narrow sums would overflow
    exact = inputs @ weight.T + bias
    error = make_product(weight, bias, low, high, precision)(inputs.clone()) - exact
    assert error.norm() / exact.norm() < tolerance


@pytest.mark.parametrize(
    ("flags", "expected"), [({"avx2": True, "avx512_bf16": True}, "int8"), ({"avx2": True}, "int8"), ({}, "fp32")]
)
def test_precision_follows_the_cpu(monkeypatch, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert cpu_precision() == expected
