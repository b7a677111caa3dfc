"""`suggest`: name the images of a pile that are most worth labelling next."""

import logging
import numbers
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import ImageLike
from boostcl_jax.images.sets import LazyImages
from boostcl_jax.labelling import herding, review
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.model import Model, create, restore
from boostcl_jax.runtime.monitor import Monitor
from boostcl_jax.sources.folders import is_table
from boostcl_jax.sources.memory import list_images
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows.steps import options
from boostcl_jax.workflows.steps.cached_features import BLOCK, CachedEncoder, is_frozen
from boostcl_jax.workflows.steps.check_images import Images
from boostcl_jax.workflows.steps.settings import resolve_settings

logger = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """An image that the model has not learned, and what the model makes of it."""

    position: int  # among those that the user gave
    token: Float[np.ndarray, " dim"]
    guess: str = ""
    confidence: float | None = None
    doubt: float = 1.0


def suggest(
    model: str | os.PathLike[str],
    images: Images,
    *,
    count: int = 50,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Names the images that are most worth labelling next. The model is not changed, and need not exist yet.

    The choice covers the pile, prefers doubtful images and those of no known class, and leaves out near copies and
    what the model has learned. Features are cached, so that later rounds and `learn` need not compute them again.

    Example:
        ```python
        suggest("my-model", "inbox", count=100, out="review.html")
        learn("my-model", "review-labels.csv")  # as saved from that page
        ```

    Args:
        model: The model's folder.
        images: A folder, a table or a dataset, or a list of files, folders, PIL images or RGB arrays. Unreadable ones
            are left out with a warning.
        count: How many to name.
        out: An .html file for the review page, or a .csv file for a table that `learn` reads.
        overrides: Config values by dotted key, as the first `learn` will get them.
        verbose: Whether to show progress bars.

    Returns:
        What `boostcl suggest --json` prints: the number of `unlearned` images in the pile, and the chosen `images`, the
        most useful first. Each has its `path`, its `index` in the pile, the model's guess as `label`, and `confidence`.
        With no model, the label is blank and the confidence is None.
    """
    options.check(overrides, None)
    if not isinstance(count, numbers.Integral) or count < 1:
        raise UserError(f"count is {count!r}. Pass the number of images to label, such as 50.")
    pile = _list_pile(images)
    review.check_target(out, "--out", pile, images if isinstance(images, list | tuple) else [images])
    current, learned = _open_model(Store(model), overrides or {})

    with CachedEncoder(current.method) as cache:
        candidates, labelled = _survey_pile(current, cache, pile, learned, Monitor(verbose))
    tokens = np.array([one.token for one in candidates]).reshape(-1, labelled.shape[1])
    picks = herding.choose(tokens, np.array([one.doubt for one in candidates]), labelled, count)
    if len(picks) < count:
        logger.warning("Only %d of the images are neither learned nor near copies of others.", len(picks))

    rows: list[dict[str, Any]] = []
    for one in (candidates[pick] for pick in picks):
        path = str(pile[one.position]) if isinstance(pile[one.position], str | os.PathLike) else None
        rows.append({"path": path, "index": one.position, "label": one.guess, "confidence": one.confidence})
    if out is not None:
        cards = [review.Card(row["path"], row["label"], row["confidence"]) for row in rows]
        review.write(out, "Images to label", cards, current.classes, cache.encoder.reading)
    return {"unlearned": len(candidates), "images": rows}


def _list_pile(images: Images) -> Sequence[ImageLike]:
    """Folders and tables give their images. A dataset stays as it is, so that its images are fetched one by one."""
    listed = [images] if isinstance(images, str | os.PathLike) else list_images(images)
    if isinstance(listed, LazyImages):
        return listed
    pile: list[ImageLike] = []
    for item in listed:
        path = Path(item).expanduser() if isinstance(item, str | os.PathLike) else None
        pile += list_images(path) if path and (path.is_dir() or is_table(path)) else [item]
    return pile


def _open_model(store: Store, overrides: Mapping[str, Any]) -> tuple[Model, set[bytes]]:
    """The stored model and the digests of its images, or else the model that `learn` would begin with."""
    if not store.current():
        store.check_vacant()
        logger.info("There is no model in %s yet, so there are no guesses.", store.path)
        return create(resolve_settings(None, None, overrides)), set()

    def read() -> tuple[Any, ...]:
        generation = store.latest()
        return generation.record, generation.state(), generation.seen()

    record, state, seen = store.consistently(read)
    blank = create(resolve_settings(record, None, overrides), earlier=record)
    return restore(store, record, blank, state), {digest for digest, _ in seen}


def _survey_pile(
    model: Model, cache: CachedEncoder, pile: Sequence[ImageLike], learned: Collection[bytes], monitor: Monitor
) -> tuple[list[_Candidate], Float[np.ndarray, "learned dim"]]:
    """The pile's unlearned images, and the class tokens of those learned ones whose features the cache holds."""
    dim, classes, candidates, readable = cache.encoder.backbone.dim, model.classes, list[_Candidate](), 0
    predictor = Predictor(model.method, model.state) if classes else None
    with monitor.bar("reading", len(pile)) as bar:
        for start in range(0, len(pile), BLOCK):
            block = list(pile[start : start + BLOCK])
            rows, digests, features = cache.read(block)
            new = [place for place, digest in enumerate(digests) if digest not in learned]
            found = [_Candidate(start + rows[place], features[place, -dim:].copy()) for place in new]
            if predictor and found:
                at_hand = {(row, 0): features[place] for row, place in enumerate(new)}
                passes = {"main": at_hand} if is_frozen(model.method) else None
                probabilities = predictor([block[rows[place]] for place in new], cache=passes).probabilities()
                found = [
                    one._replace(guess=classes[row.argmax()], confidence=round(float(row.max()), 4), doubt=doubt)
                    for one, row, doubt in zip(found, probabilities, herding.measure_doubt(probabilities), strict=True)
                ]
            candidates += found
            readable += len(rows)
            bar.update(len(block))
    if not readable:
        raise UserError("There is no image that can be read among those given. Name image files, or folders of them.")
    tokens, digests = list[np.ndarray](), sorted(learned)
    for start in range(0, len(digests), BLOCK):
        tokens += [one[-dim:].copy() for one in cache.get_features(digests[start : start + BLOCK]).values()]
    return candidates, np.array(tokens).reshape(-1, dim)
