"""Muon for the large matrices and Adam for the rest."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised (Jordan et al., 2024). PyTorch's own works in bfloat16, which most CPUs emulate."""

    def __init__(self, matrices: Iterable[Tensor], lr: Tensor, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"]
                momentum.lerp_(matrix.grad, 0.07)
                direction = _orthogonalise(matrix.grad.lerp(momentum, 0.93))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(direction * (group["lr"] * 0.2 * max(matrix.shape) ** 0.5))


def _orthogonalise(x: Tensor) -> Tensor:
    if x.shape[0] > x.shape[1]:
        return _orthogonalise(x.T).T
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def make_optimisers(model: nn.Module, lr: Tensor) -> list[torch.optim.Optimizer]:
    """Both follow `lr` as it is changed in place."""

    def is_large(parameter: Tensor) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) >= 64

    small = [p for p in model.parameters() if not is_large(p)]
    return [
        Muon([p for p in model.parameters() if is_large(p)], lr, weight_decay=0.05),
        torch.optim.Adam(small, lr, betas=(0.9, 0.98), capturable=lr.is_cuda),
    ]
