"""The methods' losses. Masks leave out padding, so that shapes can stay fixed."""

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Bool, Float, Int

from boostcl_jax.runtime.arrays import Array

_NEVER = -1e9  # a logit that cannot win; unlike -inf it keeps gradients finite
_TEACHER_TEMPERATURE, _STUDENT_TEMPERATURE = 0.04, 0.1  # DINO's


def cross_entropy(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"], allowed: Bool[Array, " classes"]
) -> Float[jax.Array, " batch"]:
    """Cross-entropy among the allowed classes."""
    chosen = jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
    return logsumexp(jnp.where(allowed, logits, _NEVER), axis=1) - chosen


def repulsion(
    features: Float[Array, "batch dim"],
    means: Float[Array, "classes dim"],
    known: Bool[Array, " classes"],
    temperature: float,
) -> Float[jax.Array, " batch"]:
    """BoostCL's equation 32 in log space: -log of a feature's share of similarity to itself.

    Its rivals are the means of the known classes. Similarities are cosines, since the exponentials of
    raw dot products overflow. Zero when no class is known.
    """
    return jnp.log1p(jnp.sum(jnp.exp((cosines(features, means) - 1) / temperature), axis=1, where=known))


def spread(rows: Float[Array, "n dim"], real: Bool[Array, " n"], temperature: float) -> Float[jax.Array, ""]:
    """HiDe's regulariser: every row, by raw dot products, should pick itself among all rows."""
    each = cross_entropy(rows @ rows.T / temperature, jnp.arange(len(rows)), real)
    return jnp.sum(each, where=real) / jnp.maximum(real.sum(), 1)


def prototype_contrast(
    rows: Float[Array, "n dim"], labels: Int[Array, " n"], real: Bool[Array, " n"], temperature: float
) -> Float[jax.Array, ""]:
    """CPP's loss: towards the other rows of the class, against the rows of other classes alone."""
    logits, same = cosines(rows, rows) / temperature, labels[:, None] == labels
    positive, negative = same & real & ~jnp.eye(len(rows), dtype=bool), ~same & real
    pull = jnp.sum(logits, axis=1, where=positive) / jnp.maximum(positive.sum(axis=1), 1)
    anchors = real & positive.any(axis=1) & negative.any(axis=1)
    push = logsumexp(jnp.where(negative, logits, _NEVER), axis=1)
    return jnp.sum(push - pull, where=anchors) / jnp.maximum(anchors.sum(), 1)


def self_distillation(
    student: Float[Array, "batch views outputs"], teacher: Float[Array, "batch global outputs"]
) -> Float[jax.Array, " batch"]:
    """DINO's loss: the mean cross-entropy over pairs of different views. The teacher's outputs come centred."""
    targets = jax.lax.stop_gradient(jax.nn.softmax(teacher / _TEACHER_TEMPERATURE))
    pairs = -jnp.einsum("bto,bso->bts", targets, jax.nn.log_softmax(student / _STUDENT_TEMPERATURE))
    return jnp.mean(pairs, axis=(1, 2), where=~jnp.eye(teacher.shape[1], student.shape[1], dtype=bool))


def cosines(left: Float[Array, "n dim"], right: Float[Array, "m dim"]) -> Float[jax.Array, "n m"]:
    """The cosine of each row of `left` with each row of `right`."""
    return unit(left) @ unit(right).T


def unit(vectors: Float[Array, "*batch dim"]) -> Float[jax.Array, "*batch dim"]:
    """The vectors scaled to length 1. A zero vector stays zero, with a finite gradient."""
    return jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-12) * vectors
