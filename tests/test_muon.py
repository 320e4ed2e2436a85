import pytest
import torch

from pairnet.training.muon import Muon, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(64, 27), (8, 40), (1, 30), (30, 1)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape) * torch.logspace(-1, 0, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalize_matrix(matrix) @ right.T
    assert torch.allclose(values, values.diag().diag(), atol=1e-3)
    assert 0.65 < values.diag().min() <= values.diag().max() < 1.25


def test_steps_on_a_matrix_agree_with_torchs_muon():
    torch.manual_seed(0)
    start = torch.randn(16, 40)
    actual, reference = (start.clone().requires_grad_() for _ in range(2))
    optimizers = Muon([actual], 0.1, 0.05), torch.optim.Muon([reference], 0.1, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        actual.grad = reference.grad = torch.randn(16, 40)
        for optimizer in optimizers:
            optimizer.step()
    assert (actual - reference).norm() < 0.03 * (actual - start).norm()
