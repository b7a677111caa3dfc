"""Stanford Cars' 196 classes, in either of the two forms that its authors published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boostcl_jax.datasets.archives import Archive, require_images
from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import Dataset, ImageSet

# The form with a folder for each split.
_TRAIN = Archive("cars_train.tgz", "cars_train")
_TEST = Archive("cars_test.tgz", "cars_test")
_DEVKIT = Archive("car_devkit.tgz", "devkit")
_TEST_LABELS = "cars_test_annos_withlabels.mat"  # the devkit's own list of test images has no classes

# The form with all images in one folder.
_IMAGES = Archive("car_ims.tgz", "car_ims")
_LABELS = "cars_annos.mat"


def read_cars(places: Sequence[Path]) -> Dataset:
    """Reads Stanford Cars (Krause et al., 2013) from one of `places`, packed or unpacked.

    The split is the official one. A class's id is its place in the authors' `class_names`.
    """
    hint = ""
    for folder in (place / inner for place in places for inner in ("", "cars196", "stanford_cars")):
        by_split = {archive.file: archive.is_in(folder) for archive in (_TRAIN, _TEST, _DEVKIT)}
        by_split[_TEST_LABELS] = _locate_test_labels(folder).is_file()
        joint = {_IMAGES.file: _IMAGES.is_in(folder), _LABELS: (folder / _LABELS).is_file()}
        for is_present, read in ((by_split, _read_splits), (joint, _read_joint)):
            missing = [file for file in is_present if not is_present[file]]
            if not missing:
                return read(folder)
            if len(missing) < len(is_present) and not hint:
                hint = f"{folder} lacks {', '.join(missing)}. "
    raise UserError(
        f"Stanford Cars is not complete in {' or '.join(map(str, places))}. {hint}"
        f"Download {_TRAIN.file}, {_TEST.file}, {_DEVKIT.file} and {_TEST_LABELS}, or else {_IMAGES.file} and "
        f"{_LABELS}, and put them in {places[-1]}, packed or unpacked. Their first home, "
        "https://ai.stanford.edu/~jkrause/cars/, is reported to be gone, so you may need a mirror."
    )


def _locate_test_labels(folder: Path) -> Path:
    """A separate download, which some put beside the devkit and some in it."""
    inside = folder / _DEVKIT.folder / _TEST_LABELS
    return inside if inside.is_file() else folder / _TEST_LABELS


def _read_splits(folder: Path) -> Dataset:
    devkit = _DEVKIT.unpack(folder)
    names = _read_column(devkit / "cars_meta.mat", "class_names")
    train = _read_images(devkit / "cars_train_annos.mat", "fname", _TRAIN.unpack(folder), len(names))
    return Dataset(names, train, _read_images(_locate_test_labels(folder), "fname", _TEST.unpack(folder), len(names)))


def _read_joint(folder: Path) -> Dataset:
    listing = folder / _LABELS
    names = _read_column(listing, "class_names")
    images = _read_images(listing, "relative_im_path", _IMAGES.unpack(folder).parent, len(names))
    is_test = np.array(_read_column(listing, "annotations", "test"), bool)
    return Dataset(names, images.subset(~is_test), images.subset(is_test))


def _read_images(listing: Path, path_field: str, folder: Path, classes: int) -> ImageSet:
    labels = np.array(_read_column(listing, "annotations", "class")) - 1  # MATLAB counts from one
    if not np.isin(labels, range(classes)).all():
        raise UserError(f"{listing} names classes outside 1..{classes}. Download it again.")
    return require_images([folder / path for path in _read_column(listing, "annotations", path_field)], labels, listing)


def _read_column(file: Path, variable: str, field: str | None = None) -> list[Any]:
    """The cells of a MATLAB cell array, or one field of a struct array, as Python numbers and strings."""
    from scipy.io import loadmat

    try:
        array = loadmat(str(file), variable_names=[variable])[variable]
        return [cell.item() for cell in (array[field] if field else array).ravel()]
    except Exception as error:  # SciPy has no common error for a broken file
        raise UserError(
            f"Cannot read {field or variable!r} in {file}: it is missing, damaged or another file. Download it again."
        ) from error
