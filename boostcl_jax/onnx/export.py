"""A classifier as one ONNX file, from pixels to probabilities."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from boostcl_jax.errors import UserError
from boostcl_jax.onnx import require


def write_classifier(
    out: Path, classify: Callable[..., Any], constants: Any, side: int, metadata: Mapping[str, str], int8: bool
) -> None:
    """Writes a file that ONNX Runtime runs with nothing of this library. It appears whole or not at all.

    Its input `images` is uint8, batch x side x side x 3, and its output is `probabilities`.

    Args:
        out: A file that does not exist yet.
        classify: `classify(constants, image)` gives one image's probabilities, and JAX can trace it.
        constants: A tree of arrays, which become part of the file.
        side: The images' height and width.
        metadata: What the file says of itself.
        int8: Whether the backbone's products are in int8.

    Raises:
        UserError: The file exists or cannot be written, or the extra is missing.
    """
    if os.path.lexists(out):
        raise UserError(f"{out} exists already. Name a new file.")
    require("An ONNX export")
    from boostcl_jax.onnx.translation import translate_by_row  # which needs the extra

    image = jax.ShapeDtypeStruct((side, side, 3), np.uint8)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
            draft = Path(scratch) / "model.onnx"
            with draft.open("wb") as stream:
                stream.write(translate_by_row(classify, constants, image, ("images", "probabilities"), metadata, int8))
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, out)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Name another place.") from error
