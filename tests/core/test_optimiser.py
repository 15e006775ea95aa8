import torch

from dreamray.core.optimiser import AdamW


def test_adamw_equals_torchs_also_across_a_save():
    torch.manual_seed(0)
    ours, theirs = (torch.ones(3, 4, requires_grad=True) for _ in range(2))
    reference, moments = torch.optim.AdamW([theirs], 0.1, (0.9, 0.99), weight_decay=0.2, fused=True), {}
    for gradient in torch.randn(9, 3, 4):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        optimiser = AdamW([torch.ones(1, requires_grad=True), ours], 0.2, memory=0.99)
        optimiser.load(moments)
        optimiser.step(0.1)
        reference.step()
        moments = optimiser.save()
    assert torch.equal(ours, theirs) and ours.grad is None
