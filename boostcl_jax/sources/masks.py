"""Find the segmentation masks that lie beside their photos. They are images, but no pictures of a class."""

import re
from collections.abc import Sequence
from pathlib import Path

_MASK = r"(?:masks?|seg|segmentations?|gt|ground_?truth|annotations?)"
_PHOTO = r"(?:images?|imgs?|photos?|rgb|sat)"
# A word at either end of a name, or a folder of its own. An image may have several masks: `7_mask_1`.
_MASK_WORD = re.compile(rf"[-_. ]{_MASK}(?:[-_]\d)?$|(?<=/){_MASK}(?:[-_. ]|/|(?=\d))")
_PHOTO_WORD = re.compile(rf"[-_. ]{_PHOTO}$|(?<=/){_PHOTO}(?:[-_. ]|/|(?=\d))")


def find_masks(folder: Path, images: Sequence[Path]) -> list[Path]:
    """Returns the images under a class's folder that are named as the mask of another: `7_mask.png`, `masks/7.png`."""
    names = _strip_paths(folder, images)
    marked = {image: _MASK_WORD.sub("", name) for image, name in names.items() if _MASK_WORD.search(name)}
    if not marked:
        return []
    photos = {_PHOTO_WORD.sub("", name) for image, name in names.items() if image not in marked}
    return [image for image, name in marked.items() if _PHOTO_WORD.sub("", name) in photos]


def find_namesakes(images: Sequence[Path]) -> list[Path]:
    """Returns the PNG files that lie beside a JPEG of their name, as masks often do, and copies too."""
    photos = {image.with_suffix("") for image in images if image.suffix.lower() in (".jpg", ".jpeg")}
    return [image for image in images if image.suffix.lower() == ".png" and image.with_suffix("") in photos]


def _strip_paths(folder: Path, images: Sequence[Path]) -> dict[Path, str]:
    """Each image's path from the folder, in lower case and without its extension."""
    start = len(str(folder))
    return {image: str(image)[start:].replace("\\", "/").rpartition(".")[0].lower() for image in images}
