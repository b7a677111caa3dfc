"""The checks of the devices' arithmetic, each against float64 on the host."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from boostcl_jax.diagnostics.findings import FAILED, Finding
from boostcl_jax.heads import projection, tiling, xla
from boostcl_jax.heads.kernels import choose_kernels
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.runtime.context import Moments

PRODUCT_ERROR = 1e-5  # float32 gives about 3e-7, TF32 3e-4 and bfloat16 2e-3
HEAD_ERROR = 1e-3
ON_THE_HOST = "--config.head.kernels=blas --config.head.schedule=sequential"
MEND = f"Unset NVIDIA_TF32_OVERRIDE and XLA_FLAGS, or solve the head on the host with {ON_THE_HOST}."


def check_precision(kernels: str) -> Finding:
    """Every device multiplies in float32 when the head asks it to. Its default serves the backbone, and may be less."""
    left, right = np.random.RandomState(0).standard_normal((2, 256, 256)).astype(np.float32)
    exact = left.astype(np.float64) @ right
    placed = [jax.device_put((left, right), device) for device in jax.local_devices()]
    asked = float(np.max([_relative_error(xla.matmul(*pair), exact) for pair in placed]))
    default = float(np.max([_relative_error(jnp.matmul(*pair), exact) for pair in placed]))
    facts = {"head_error": asked, "default_error": default}
    summary = f"Products err by {asked:.0e} at the head's precision, and by {default:.0e} at the default."
    if kernels == "blas" or asked < PRODUCT_ERROR:
        return Finding(summary, facts=facts)
    return Finding(f"{summary} The head needs float32.", FAILED, MEND, facts)


def check_head(kernels: str, schedule: str) -> Finding:
    """A small ridge head, with a view for each device, learns two tasks as one solve in float64 does."""
    rng, dim, width, classes = np.random.RandomState(0), 64, 384, 10
    labels = np.repeat(np.arange(classes), 50)
    features = (rng.standard_normal((classes, dim))[labels] + rng.standard_normal((len(labels), dim))).astype("f4")
    ridge = Ridge(jax.local_device_count(), width, shrinkage=0.0, ridge=300.0, schedule=schedule, kernels=kernels)
    state, ledger = ridge.init(dim), dict[int, Moments]()
    for task in np.split(np.arange(len(labels)), 2):
        state, _ = ridge.update(state, features[task], labels[task], ledger)

    z = np.maximum(features.astype(np.float64) @ projection.draw(ridge.seed, ridge.views, dim, width), 0)
    exact = np.linalg.solve(z.mT @ z + state.ridges[-1] * np.eye(width), z.mT @ np.eye(classes)[labels])
    error = float(np.max(list(map(_relative_error, state.weights, exact))))
    summary, facts = f"The ridge head's weights are within {error:.0e} of float64's.", {"error": error}
    if error < HEAD_ERROR:
        return Finding(summary, facts=facts)
    return Finding(f"The ridge head's weights are {error:.0e} away from float64's.", FAILED, MEND, facts)


def check_solve(width: int, kernels: str) -> Finding:
    """One Gram matrix of the head's full width is factorised and solved, where the head would do that with XLA.

    A TPU unrolls its Cholesky factorisation, so a width of thousands can fail to compile where a small one works.
    """
    if not width or choose_kernels(kernels) is not xla:
        return Finding("No head with random features is solved by XLA.")
    rng, ridge, start = np.random.default_rng(0), width / 100, time.perf_counter()
    z, cross = (rng.standard_normal(shape, np.float32) for shape in [(tiling.ROWS, width), (width, tiling.COLUMNS)])
    gram = xla.add_gram(xla.place(np.zeros((1, width, width), np.float32)), xla.place(z[None]))
    solved = np.asarray(xla.solve(xla.factorise(gram, ridge), xla.place(cross[None])))[0]
    seconds = time.perf_counter() - start

    z = z.astype(np.float64)  # by Woodbury's identity, the exact answer needs only a system of the rows
    exact = (cross - z.T @ np.linalg.solve(z @ z.T + ridge * np.eye(len(z)), z @ cross)) / ridge
    error = _relative_error(solved, exact)
    summary = f"A solve of width {width} takes {seconds:.0f} s with its compilation, and errs by {error:.0e}."
    facts = {"width": width, "error": error, "seconds": seconds}
    return Finding(summary, facts=facts) if error < HEAD_ERROR else Finding(summary, FAILED, MEND, facts)


def _relative_error(found: jax.Array | np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact))
