"""A model as one ONNX file, from pixels to probabilities.

A prediction for one image is stated as a JAX function, which `engines` translates and puts in a loop over the batch.
"""

import json
import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt8

from boostcl_jax import onnx
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.errors import UserError
from boostcl_jax.learning.policies import Routed
from boostcl_jax.model import Model
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.workflows import onnx_heads

_BOOSTABLE = ("ncm", "ridge", "adam", "ranpac")
_BOOSTED = tuple(f"{name}+boost" for name in _BOOSTABLE)
METHODS = ("lda", "one-pass", *_BOOSTABLE, *_BOOSTED, "layup", "anacp", "boostcl", "boostcl-m", "boostcl-s")


def write_onnx(model: Model, out: Path, int8: bool) -> None:
    """Writes a file that ONNX Runtime runs with nothing of this library. It appears whole or not at all.

    Its input `images` is uint8, batch x side x side x 3, and its output is `probabilities`. Its metadata holds
    `classes` as a JSON list, `image_size`, and `crop`, the central share of an image's shorter side that is kept.

    Args:
        model: A model of one of `METHODS`.
        out: A file that does not exist yet.
        int8: Whether the backbone's products are in int8. Otherwise they are in float32, whatever the model's dtype.

    Raises:
        UserError: If the method or one of its settings has no export, the file exists, or the extra is missing.
    """
    _check(model)
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Name a new file.")
    onnx.require("An ONNX export")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
            with (draft := Path(scratch) / "model.onnx").open("wb") as stream:
                stream.write(_translated(model, int8))
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, out)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Name another place.") from error


def _check(model: Model) -> None:
    method, name = model.method, model.record.config["method"]
    if name not in METHODS:
        raise UserError(
            f"The method {name} has no ONNX export. These have: {', '.join(METHODS)}. The native export takes any."
        )
    if len(sizes := {encoder.backbone.image_size for encoder in method.encoders.values()}) > 1:
        raise UserError(
            f"An ONNX file takes images of one size, but this model's stages take {min(sizes)} and {max(sizes)} "
            "pixels. Use the native export."
        )
    for stage in method.stages.values():
        onnx_heads.check(stage.head)


def _translated(model: Model, int8: bool) -> bytes:
    from boostcl_jax.onnx.translation import translate_by_row  # which needs the extra

    encoders, main = model.method.encoders, model.method.main.encoder
    constants = {name: (encoders[name].backbone.params, model.state.stages[name].adapter) for name in encoders}
    size = main.backbone.image_size
    metadata = {"classes": json.dumps(model.classes), "image_size": str(size), "crop": str(main.crop)}
    return translate_by_row(
        lambda constants, image: _probabilities(model, constants, image),
        constants,
        jax.ShapeDtypeStruct((size, size, 3), np.uint8),
        ("images", "probabilities"),
        metadata,
        int8,
    )


def _probabilities(
    model: Model, constants: PyTree, image: UInt8[jax.Array, "side side 3"]
) -> Float[jax.Array, " classes"]:
    """What `Prediction.probabilities` gives for one image, under the policies `direct` and `Routed`."""
    method, state, policy = model.method, model.state, model.method.policy

    def scores(name: str, task: jax.Array) -> jax.Array:
        encoder, (weights, learned) = method.encoders[name], constants[name]
        vit = encoder.backbone.vit.clone(taps=encoder.taps, dtype=jnp.float32)
        inputs = Inputs(image[None], task[None])
        parts = [Frozen().apply(None, vit, weights, inputs).features] if encoder.with_frozen else []
        parts.append(encoder.adapter.apply(learned, vit, weights, inputs).features)
        return onnx_heads.scores(method.stages[name].head, state.stages[name].head, jnp.hstack(parts)[0])

    def calibrated(name: str, scores: jax.Array) -> jax.Array:
        return onnx_heads.probabilities(method.stages[name].head, state.stages[name].calibration, scores)

    def pick(scores: jax.Array) -> jax.Array:
        return jnp.asarray(state.owners, jnp.int32)[scores.argmax()]

    def routed(task: jax.Array, steps: int) -> jax.Array:
        found = scores("main", task)
        if steps == 1 or not state.owners.any():
            return found
        return jax.lax.cond((again := pick(found)) == task, lambda: found, lambda: routed(again, steps - 1))

    if not isinstance(policy, Routed) or not (state.owners.any() or policy.filtered):
        return calibrated("main", scores("main", jnp.int32(0)))
    first = scores("first", jnp.int32(0))

    def late() -> jax.Array:
        return calibrated("main", routed(pick(first), policy.steps))

    if not policy.filtered:
        return late()
    early = calibrated("first", first)
    return jax.lax.cond(early.max() > float(state.threshold), lambda: early, late)
