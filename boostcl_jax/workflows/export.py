"""`export`: what prediction needs of a model, for this library or for ONNX Runtime."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from boostcl_jax import onnx
from boostcl_jax.errors import UserError
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.learning.tracing import TracedPrediction, encoder_weights
from boostcl_jax.model import Model, bundle_backbones, load
from boostcl_jax.runtime.filesystems import draft_of
from boostcl_jax.storage import export as exports
from boostcl_jax.storage.arrays import flatten, is_remote
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import older_models

FORMATS = ("native", "onnx")
_BOOSTABLE = ("ncm", "ridge", "adam", "ranpac")
_BOOSTED = tuple(f"{name}+boost" for name in _BOOSTABLE)
ONNX_METHODS = ("lda", "one-pass", *_BOOSTABLE, *_BOOSTED, "layup", "anacp", "boostcl", "boostcl-m", "boostcl-s")
MOST_VOTERS = 16  # an ONNX file goes through every subset of the views


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str = "native",
    int8: bool = False,
    with_backbone: bool = False,
    backbone: str | None = None,
    first_backbone: str | None = None,
) -> dict[str, Any]:
    """Writes what prediction needs. The result appears whole or not at all.

    Args:
        model: A model's or an export's folder.
        out: For "native", a new or an empty folder. For "onnx", a new file, beside which OUT.json lists the classes.
        format: "native" is safetensors and JSON, which `load` opens. "onnx" is one file from pixels to probabilities,
            which needs ONNX Runtime and nothing of this library.
        int8: Whether the ONNX file's backbone multiplies in 8 bits, which is smaller and faster on a CPU.
        with_backbone: Whether a native export holds its backbones too, and so opens on a machine with no network.
            An ONNX file always does.
        backbone: Where the backbone's weights are, if they are needed and have moved.
        first_backbone: The same for a first stage's own backbone.

    Returns:
        The exported `classes`.
    """
    if format not in FORMATS:
        raise UserError(f"The format is {format!r}; use {' or '.join(FORMATS)}.")
    if is_remote(out):
        raise UserError(f"An export is written to this machine, not to {out}. Copy it there afterwards.")
    store = Store(model)
    open_model = functools.partial(load, model, backbone, first_backbone, dtype="float32")  # which needs no engine
    if format == "onnx":
        opened = open_model()
        if older_models.doubts_nothing(store, flatten(opened.state)):
            opened = older_models.acquaint(store, opened)
        write_onnx(opened, Path(out).expanduser(), int8)
        return {"classes": opened.classes}
    if int8:
        raise UserError("--int8 goes with --format onnx. A native export takes --dtype int8 when it predicts.")
    if Path(out).suffix.lower() == ".onnx":
        raise UserError(f"{out} would be a native export, which is a folder. For an ONNX file, add --format onnx.")
    record, state = exports.read(store)
    beside = functools.partial(bundle_backbones, open_model()) if with_backbone else None
    state = older_models.acquaint_arrays(store, state, backbone, first_backbone)
    exports.write(out, record, state, beside)
    return {"classes": record.classes}


def write_onnx(model: Model, out: Path, int8: bool) -> None:
    """Writes a model of one of `ONNX_METHODS` as an ONNX file, in float32 or int8 whatever its own dtype.

    Its input `images` is uint8, batch x side x side x 3, and its output is `probabilities`.
    OUT.json lies beside it, with the `classes` and how to prepare a picture: `image_size`, `fit`, and `crop`, the kept
    share of its side. The file's own metadata have those keys too, which JavaScript's runtime cannot read.
    """
    _check_exportable(model)
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Name a new file.")
    onnx.require("An ONNX export")
    from boostcl_jax.onnx import squares  # which need the extra
    from boostcl_jax.onnx.translation import translate_by_row

    method, state, view = model.method, model.state, model.method.main.encoder.view
    side, whole_side = view.size, None if view.fit == "crop" else round(view.size / view.crop)
    description = {"classes": model.classes, "image_size": side, "crop": view.crop, "fit": view.fit}
    metadata = {key: json.dumps(value) for key, value in description.items()}
    if whole_side:
        metadata |= squares.describe(whole_side)

    def classify(weights: Any, image: Any) -> Any:
        return TracedPrediction(method, state, weights, image).probabilities()[0]

    weights, image = encoder_weights(method, state), jax.ShapeDtypeStruct((side, side, 3), np.uint8)
    try:
        with draft_of(out) as draft, draft_of(out.with_name(f"{out.name}.json")) as beside:
            names = ("images", "probabilities")
            draft.write_bytes(translate_by_row(classify, weights, image, names, metadata, int8, whole_side))
            beside.write_text(json.dumps(description, indent=2))
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Name another place.") from error


def _check_exportable(model: Model) -> None:
    name, head = model.record.config["method"], model.method.main.head
    if name not in ONNX_METHODS:
        raise UserError(
            f"The method {name} has no ONNX export. These have: {', '.join(ONNX_METHODS)}. The native export takes any."
        )
    sizes = {encoder.backbone.image_size for encoder in model.method.encoders.values()}
    if len(sizes) > 1:
        raise UserError(
            f"An ONNX file takes images of one size, but this model's stages take {min(sizes)} and {max(sizes)} "
            "pixels. Use the native export."
        )
    if isinstance(head, Ridge) and head.combine == "vote" and head.views > MOST_VOTERS:
        raise UserError(
            f"An ONNX file takes the vote of {MOST_VOTERS} views at most, and this model has {head.views}. "
            "Use the native export, or learn with head.combine=sum."
        )
