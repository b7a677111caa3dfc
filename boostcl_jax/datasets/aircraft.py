"""FGVC-Aircraft's 100 variants, as Oxford's Visual Geometry Group ships them."""

from collections.abc import Sequence
from pathlib import Path

from boostcl_jax.datasets.archives import Archive, require_images
from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import Dataset, ImageSet

_ARCHIVE = Archive("fgvc-aircraft-2013b.tar.gz", "fgvc-aircraft-2013b")
_URL = f"https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/{_ARCHIVE.file}"


def read_aircraft(places: Sequence[Path]) -> Dataset:
    """Reads FGVC-Aircraft (Maji et al., 2013) from the first of `places` that has it, packed or unpacked.

    The training split is `trainval` and the test split `test`. A class's id is its line in variants.txt.
    """
    data = _find_data_folder(places)
    variants = _read_lines(data / "variants.txt")
    return Dataset(variants, _read_split(data, "trainval", variants), _read_split(data, "test", variants))


def _find_data_folder(places: Sequence[Path]) -> Path:
    """Returns the archive's data/ folder, after unpacking it if need be."""
    for place in places:
        for folder in (place, place / "aircraft"):
            if _ARCHIVE.is_in(folder):
                return _ARCHIVE.unpack(folder) / "data"
            for data in (folder, folder / "data"):  # the place may itself be the unpacked archive
                if (data / "variants.txt").is_file():
                    return data
    raise UserError(
        f"FGVC-Aircraft is not in {' or '.join(map(str, places))}. "
        f"Download {_URL} (2.75 GB) and put it in {places[-1]}, packed or unpacked."
    )


def _read_split(data: Path, split: str, variants: list[str]) -> ImageSet:
    listing = data / f"images_variant_{split}.txt"
    paths, labels = [], []
    for line in _read_lines(listing):
        image, _, variant = line.partition(" ")  # a variant may hold spaces itself
        if variant not in variants:
            raise UserError(f"The line {line!r} of {listing} names no known variant. Unpack {_ARCHIVE.file} again.")
        paths.append(data / "images" / f"{image}.jpg")
        labels.append(variants.index(variant))
    return require_images(paths, labels, listing)


def _read_lines(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {file} ({type(error).__name__}). Unpack {_ARCHIVE.file} again.") from error
