"""Reads and checks a run's analysis.npz, whose arrays describe the test images after the last task."""

import io
import zipfile
import zlib

import numpy as np
from etils import epath

from boostcl_jax.errors import UserError

Analysis = dict[str, np.ndarray]

# Each array's axes, and the NumPy kinds that it may have.
_ALWAYS = {
    "labels": (["images"], "iu"),
    "predictions": (["images"], "iu"),
    "owners": (["classes"], "iu"),  # each class's task
    "class_means": (["tested_classes", "first_dim"], "f"),
}
_SAMPLED = {"features": (["sample", "dim"], "f"), "feature_labels": (["sample"], "iu")}
_ROUTED = {
    "tasks": (["images"], "iu"),  # the prompt used
    "first_predictions": (["images"], "iu"),
    "first_confidence": (["images"], "f"),
    "early": (["images"], "b"),  # answered by the first stage alone
    "threshold": ([], "f"),  # NaN when the filter is off
}


def read(folder: epath.Path) -> Analysis | None:
    """Returns the checked arrays in a run's folder, or None for a run without the file.

    Raises:
        UserError: The file is damaged, or its arrays do not fit one another.
    """
    file = folder / "analysis.npz"
    if not file.exists():
        return None
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(file.read_bytes()), allow_pickle=False) as archive:
            arrays = dict(archive)
        _check(arrays)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{file} cannot be used: {error}.") from error
    return arrays


def _check(arrays: Analysis) -> None:
    layout = _ALWAYS | (_SAMPLED if "features" in arrays else {}) | (_ROUTED if "tasks" in arrays else {})
    layout |= {"feature_tasks": (["sample"], "iu")} if "feature_tasks" in arrays else {}
    sizes: dict[str, int] = {}
    for name, (axes, kinds) in layout.items():
        if name not in arrays:
            raise ValueError(f"`{name}` is missing")
        array = np.asarray(arrays[name])
        expected = tuple(sizes.setdefault(axis, size) for axis, size in zip(axes, array.shape, strict=False))
        if array.ndim != len(axes) or array.shape != expected or not array.size:
            raise ValueError(f"`{name}` has the shape {array.shape}, which does not fit the other arrays")
        if array.dtype.kind not in kinds:
            raise ValueError(f"`{name}` has the type {array.dtype}")
    for name in layout.keys() & {"labels", "feature_labels"}:
        if not np.isin(arrays[name], np.arange(sizes["classes"])).all():
            raise ValueError(f"`{name}` names a class that `owners` lacks")
