"""Drawing rows in proportion to a mass, with less variance than independent draws."""

import torch
from torch import Tensor


def sample_systematically(mass: Tensor, count: int, start: Tensor | float) -> tuple[Tensor, Tensor]:
    """`count` ascending rows of `mass`, and the mass that each draw represents. `start` is uniform in [0, 1).

    A row is drawn mass / spacing times, rounded up or down. On a GPU, nothing here waits for the device.
    """
    cumulative = mass.cumsum(0, dtype=torch.float64)
    spacing = cumulative[-1] / count
    targets = (torch.arange(count, dtype=torch.float64, device=mass.device) + start) * spacing
    return torch.searchsorted(cumulative, targets).clamp_(max=len(mass) - 1), spacing
