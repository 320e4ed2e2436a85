"""The Muon optimizer (Jordan et al., 2024), which trains narrow networks in far fewer steps than Adam.

torch's own rejects biases and always works in bf16, which most CPUs only emulate.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
QUINTIC_COEFFICIENTS = (
    3.4445,
    -4.775,
    2.0315,
)  # repeated, this odd polynomial takes singular values to between 0.7 and 1.2
ADAM_RMS = 0.2  # of a typical Adam update, so that learning rates transfer


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if matrix.is_cuda else matrix.dtype)
    if len(x) == 1:
        return x
    a, b, c = QUINTIC_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized. A bias counts as a matrix of one column."""

    def __init__(self, parameters: ParamsT, lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for values in group["params"]:
                if not (state := self.state[values]):
                    state["momentum"] = torch.zeros_like(values)
                direction = values.grad.lerp(state["momentum"].lerp_(values.grad, 1 - MOMENTUM), MOMENTUM)
                update = orthogonalize_matrix(direction.view(len(values), -1)).reshape(values.shape)
                values.data.mul_(1 - group["lr"] * group["weight_decay"])
                values.data.sub_(update, alpha=group["lr"] * ADAM_RMS * math.sqrt(max(values.shape)))
        return loss
