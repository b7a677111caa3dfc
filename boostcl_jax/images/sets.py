"""Labelled images, held by reference."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from jaxtyping import Bool, Int

from boostcl_jax.images.decoding import ImageLike


class LazyImages(Sequence[ImageLike]):
    """The sequence of `fetch(position)` for each of `positions`, fetched on demand and never kept."""

    def __init__(self, fetch: Callable[[int], ImageLike], positions: Int[np.ndarray, " n"]) -> None:
        self._fetch = fetch
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyImages(self._fetch, self._positions[index])
        return self._fetch(int(self._positions[index]))


def as_sequence(images: Iterable[ImageLike]) -> Sequence[ImageLike]:
    """Returns images that can be fetched by position. Those that already can are not gathered in memory."""
    return images if isinstance(images, Sequence) else list(images)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images that any thread may fetch by position, and one label for each.

    Attributes:
        images: Anything that `decode` takes, usually paths.
        labels: The class number of each, in any sequence. They are stored as an int32 array.
    """

    images: Sequence[ImageLike]
    labels: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", np.asarray(self.labels, np.int32))
        if self.labels.shape != (len(self.images),):
            raise ValueError(f"{len(self.images)} images cannot have labels of shape {self.labels.shape}.")

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, indices: npt.ArrayLike) -> "ImageSet":
        """Returns the images at these positions, or under this boolean mask, without fetching any."""
        chosen = np.asarray(indices)
        positions = np.arange(len(self))[chosen if chosen.size else slice(0)]
        return ImageSet(LazyImages(self.images.__getitem__, positions), self.labels[positions])


@dataclass(frozen=True)
class Dataset:
    """A source before it is cut into tasks. Labels index `class_names`."""

    class_names: list[str]
    train: ImageSet
    test: ImageSet


def join_sets(sets: Sequence[ImageSet]) -> ImageSet:
    """Returns one set after another as a single set, without fetching any image."""
    starts = np.cumsum([0, *map(len, sets)])

    def fetch(position: int) -> ImageLike:
        which = int(np.searchsorted(starts, position, side="right")) - 1
        return sets[which].images[position - int(starts[which])]

    return ImageSet(LazyImages(fetch, np.arange(starts[-1])), np.concatenate([part.labels for part in sets]))


def hold_out(images: ImageSet, share: float) -> tuple[ImageSet, ImageSet]:
    """Returns the images that are kept, and a fixed `share` of each class that is held out.

    A class of two or more images gives at least one, and no class gives all.
    """
    held = held_out_rows(images.labels, share)
    return images.subset(~held), images.subset(held)


def held_out_rows(labels: Int[np.ndarray, " n"], share: float) -> Bool[np.ndarray, " n"]:
    """Returns the mask of the images that `hold_out` splits off."""
    return _draw_from_classes(labels, lambda count: min(max(round(share * count), 1), count - 1))


def cap_classes(images: ImageSet, limit: int) -> ImageSet:
    """Keeps a fixed draw of at most `limit` images of each class. A higher limit keeps those too."""
    return images.subset(_draw_from_classes(images.labels, lambda count: limit))


def _draw_from_classes(labels: Int[np.ndarray, " n"], how_many: Callable[[int], int]) -> Bool[np.ndarray, " n"]:
    """A mask over `how_many(class size)` images of each class, the same in every run."""
    drawn = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        # Unlike `default_rng`, the legacy generator promises the same stream in every NumPy version.
        shuffled = np.random.RandomState(label).permutation(members)
        drawn[shuffled[: how_many(len(members))]] = True
    return drawn
