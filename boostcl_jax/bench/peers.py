"""Other ways to learn one ridge view. Each prepares untimed, and returns the function that is timed."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from boostcl_jax.bench.workload import Samples
from boostcl_jax.heads.ridge import regulariser


def ranpac(
    earlier: Samples, task: Samples, projection: np.ndarray, classes: int
) -> Callable[[], tuple[np.ndarray, float]]:
    """Prepares RanPAC's published procedure in PyTorch: one dense solve for each of 17 lambdas, and one more."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cuda.matmul.allow_tf32 = False  # PyTorch's default, which the backbone's peer changes
    u = torch.tensor(projection, device=device)
    fit, rest = regulariser.split(len(task.labels), seed=0)

    def expand(samples: Samples) -> tuple[torch.Tensor, torch.Tensor]:
        targets = torch.nn.functional.one_hot(torch.tensor(samples.labels, device=device).long(), classes)
        return torch.relu(torch.tensor(samples.features, device=device) @ u), targets.float()

    def solve(gram: torch.Tensor, cross: torch.Tensor, ridge: float) -> torch.Tensor:
        shifted = gram.clone()
        shifted.diagonal().add_(ridge)
        return torch.linalg.solve_ex(shifted, cross).result

    h, y = expand(earlier)
    old_gram, old_cross = h.T @ h, h.T @ y

    def learn() -> tuple[np.ndarray, float]:
        h, y = expand(task)
        h_fit, h_rest = h[fit], h[rest]
        gram, cross = h_fit.T @ h_fit, h_fit.T @ y[fit]
        errors = [(h_rest @ solve(gram, cross, ridge) - y[rest]).square().mean().item() for ridge in regulariser.GRID]
        ridge = float(regulariser.GRID[np.nanargmin(errors)])
        return solve(old_gram + h.T @ h, old_cross + h.T @ y, ridge).cpu().numpy(), ridge

    return learn


def scikit_learn(
    earlier: Samples, task: Samples, projection: np.ndarray, classes: int, ridge: float
) -> Callable[[], np.ndarray]:
    """Prepares scikit-learn's `Ridge`. It cannot add a task, so it starts again with the earlier samples too."""
    from sklearn.linear_model import Ridge

    features, labels = map(np.concatenate, zip(earlier, task, strict=True))
    targets = np.eye(classes, dtype=np.float32)[labels]
    return lambda: Ridge(ridge, fit_intercept=False, copy_X=False).fit(_expand(features, projection), targets).coef_.T


def bare_blas(
    earlier: Samples, task: Samples, projection: np.ndarray, classes: int, ridge: float
) -> tuple[Callable[[], np.ndarray], Callable[[np.ndarray], np.ndarray]]:
    """Prepares the least that any method must do: projection, syrk and potrf. Also returns the untimed solve."""
    old_gram = blas.ssyrk(1.0, _expand(earlier.features, projection).T)
    old_gram[np.diag_indices_from(old_gram)] += ridge

    def factorise() -> np.ndarray:
        gram = blas.ssyrk(1.0, _expand(task.features, projection).T, 1.0, old_gram)
        return lapack.spotrf(gram, clean=False, overwrite_a=True)[0]

    def finish(factor: np.ndarray) -> np.ndarray:
        features, labels = map(np.concatenate, zip(earlier, task, strict=True))
        return lapack.spotrs(factor, _expand(features, projection).T @ np.eye(classes, dtype=np.float32)[labels])[0]

    return factorise, finish


def _expand(features: np.ndarray, projection: np.ndarray) -> np.ndarray:
    z = blas.sgemm(1.0, projection.T, features.T).T
    return np.maximum(z, 0, out=z)
