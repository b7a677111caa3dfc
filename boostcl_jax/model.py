"""A learned classifier: its method, state and class names, opened from a folder."""

import copy
import functools
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from boostcl_jax import config, methods
from boostcl_jax.backbones import bundles, files
from boostcl_jax.backbones.backbone import fastest_dtype
from boostcl_jax.errors import DamagedModel, UserError
from boostcl_jax.images.decoding import ImageLike
from boostcl_jax.learning import learner
from boostcl_jax.learning.prediction import Predictor
from boostcl_jax.runtime.forks import refuse_if_forked
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.sources.memory import list_images
from boostcl_jax.storage import arrays, export, migrations
from boostcl_jax.storage.record import Record
from boostcl_jax.storage.store import Store

BLOCK = 1024  # images whose features are held at once
_PICKLE: Any = "the pickled model"  # its place, in messages
_SECTIONS = ("backbone", "first_backbone")


@dataclass(frozen=True)
class Model:
    """A classifier, as `load` opens it. Its weights stay on the devices between calls.

    Images are paths, encoded bytes, PIL images or RGB arrays, in any collection: a list, one array, a DataFrame, or a
    dataset of Hugging Face or PyTorch. A folder or a table gives its images in the order in which `boostcl predict`
    prints them. Each answer depends on its own image alone.

    Several threads may call it at once. A pickle holds what an export does, and opens the backbone at its first use.

    Attributes:
        method: Its parts.
        state: What they have learned.
        record: Its config, classes and history.
        stored_config: The config as it was read from disk, before newer keys or any changes.
    """

    method: methods.Method
    state: learner.State
    record: Record
    stored_config: dict[str, Any] | None = None

    @property
    def classes(self) -> list[str]:
        """The class names, in the order learned."""
        return list(self.record.classes)

    def predict(self, images: Any, threshold: float = 0.0) -> list[str | None]:
        """Returns each image's class name, or None where the confidence is below `threshold`."""
        rows = self.predict_proba(images)
        return [self.record.classes[row.argmax()] if row.max() >= threshold else None for row in rows]

    def predict_proba(self, images: Any) -> Float[np.ndarray, "n classes"]:
        """Returns calibrated probabilities, with the columns in the order of `classes`."""
        refuse_if_forked()
        blocks = [np.zeros((0, len(self.record.classes)))]
        for block in _cut_blocks(list_images(images)):
            blocks.append(self._predictor(block).probabilities())
        return np.concatenate(blocks)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.method, self.state)

    def __getstate__(self) -> dict[str, Any]:
        if "_pickled" in vars(self):
            stored = vars(self)["_pickled"]
        else:
            stored = {name: array for name, array in arrays.flatten(self.state).items() if arrays.for_prediction(name)}
        return {"record": self.record.to_json(), "arrays": stored}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        # The rest waits for `__getattr__`: a pool whose worker fails as it unpickles waits for that task for ever.
        vars(self).update(record=Record.from_json(pickled["record"], _PICKLE), _pickled=pickled["arrays"])

    if not TYPE_CHECKING:  # where it would make every misspelled attribute seem to exist

        def __getattr__(self, name: str) -> Any:
            if name not in ("method", "state"):
                raise AttributeError(f"'Model' object has no attribute {name!r}")
            blank = create(settings_of(self.record), earlier=self.record)
            _check_backbones(blank, self.record, _PICKLE)
            stored = migrations.migrate("state", self._pickled, self.record.format_version)
            vars(self).update(
                method=blank.method, state=arrays.unflatten(blank.state, arrays.flatten(blank.state) | stored)
            )
            return vars(self)[name]

    def __repr__(self) -> str:
        return f"<Model: {self.record.config['method']}, {len(self.record.classes)} classes>"


def load(
    path: str | os.PathLike[str],
    backbone: str | None = None,
    first_backbone: str | None = None,
    *,
    dtype: str | None = None,
) -> Model:
    """Opens a model or an export, of this or of any earlier release. No Gram matrix is read.

    Args:
        path: Its folder.
        backbone: Where the backbone's weights are now, if they have moved. They must be the very weights that the
            model learned with.
        first_backbone: The same for a first stage's own backbone.
        dtype: The backbone's arithmetic, if it is not to be the model's own: "auto" for the fastest faithful one of
            this machine, "float32", "bfloat16", or "int8" for speed on a CPU.

    Raises:
        UserError: There is no model, its method's package is missing, or the backbone is another.
        DamagedModel: A file is missing, or is not as it was written.
    """
    refuse_if_forked()
    store = Store(path)
    record, stored = export.read(store)
    given = {"backbone.name": backbone, "first_backbone.name": first_backbone, "backbone.dtype": dtype}
    overrides = _find_bundles(store) | {key: value for key, value in given.items() if value}
    settings = config.resolved(settings_of(record), overrides)
    return restore(store, record, create(settings, earlier=record), stored)


def settings_of(record: Record) -> ConfigDict:
    """Returns a stored model's config. If its method is not installed, the error names the package to install."""
    method = record.config["method"]
    if record.package and method not in methods.names():
        raise UserError(
            f"The model's method, {method}, comes with the package {record.package}. Install that to use the model."
        )
    return config.from_dict(record.config)


def newer_keys(record: Record) -> list[str]:
    """Returns the config keys that came, or whose default changed, after a stored model was begun."""
    missing = config.flatten(settings_of(record)).keys() - config.flatten(record.config).keys()
    return sorted({*record.newer_keys, *missing})


def create(settings: ConfigDict, hosts: Hosts = ALONE, earlier: Record | None = None) -> Model:
    """Returns a model that has learned nothing. Its backbones are at the hub commits of an `earlier` record, if any.

    Its record has the dtype that "auto" comes to here, so that it keeps its arithmetic on other machines.
    """
    refuse_if_forked()
    if settings.backbone.dtype == "auto":
        settings = config.updated(copy.deepcopy(settings), {"backbone.dtype": fastest_dtype(hosts)})
    method = methods.build(_pin_revisions(settings, earlier) if earlier else settings, hosts)
    if earlier and earlier.rounded_sums:
        method = replace(method, rounded_sums=True)
    backbones = {name: encoder.backbone for name, encoder in method.encoders.items()}
    record = Record(
        settings.to_dict(),
        backbones={name: backbone.sha256 for name, backbone in backbones.items()},
        normalisations={name: [*backbone.vit.mean, *backbone.vit.deviation] for name, backbone in backbones.items()},
        descriptions={name: json.loads(json.dumps(backbone.description)) for name, backbone in backbones.items()},
        revisions={name: backbone.revision for name, backbone in backbones.items() if backbone.revision},
        package=methods.package(settings.method),
    )
    return Model(method, learner.init(method), record)


def restore(store: Store, record: Record, blank: Model, stored: arrays.Arrays | None = None) -> Model:
    """Returns `blank`, a new model of the record's config, with what the store has learned.

    `stored` are the store's arrays, if they have been read already.
    """
    _check_backbones(blank, record, store.path)
    stored = export.read_state(store, record) if stored is None else stored
    if store.is_export():
        unlearned = arrays.flatten(blank.state)
        stored = stored | {name: array for name, array in unlearned.items() if not arrays.for_prediction(name)}
    try:
        state = arrays.unflatten(blank.state, stored)
    except KeyError as error:
        if record.package:  # the checksums have held, so it is the method that has changed
            raise UserError(
                f"{store.path} lacks the array {error}, which this version of {record.package} needs. "
                "Install the version that the model learned with."
            ) from error
        raise DamagedModel(store.path, f"it lacks the array {error}") from error
    if len(state.owners) != len(record.classes):
        raise DamagedModel(store.path, "its arrays and its class names do not belong together")
    updated = replace(
        record,
        config=blank.record.config,
        descriptions=blank.record.descriptions,
        revisions=blank.record.revisions,
        newer_keys=newer_keys(record),
    )
    return Model(blank.method, state, updated, record.config)


def bundle_backbones(model: Model, folder: Path) -> None:
    """Writes the model's backbones into an export's folder, where `load` finds them before any other."""
    settings = _pin_revisions(settings_of(model.record), model.record)
    for section in _SECTIONS if len(model.method.encoders) > 1 else _SECTIONS[:1]:
        if name := settings[section].name:
            pretrained = files.read(name, settings[section].revision, settings.backbone.legacy)
            bundles.write(folder / f"{section}{bundles.SUFFIX}", pretrained)


def _cut_blocks(images: Iterable[ImageLike]) -> Iterator[Sequence[ImageLike]]:
    """A dataset's blocks are slices, so that its images are still fetched one by one."""
    if isinstance(images, Sequence):
        return (images[start : start + BLOCK] for start in range(0, len(images), BLOCK))
    stream = iter(images)
    return iter(lambda: list(itertools.islice(stream, BLOCK)), [])


def _find_bundles(store: Store) -> dict[str, str]:
    found = {f"{section}.name": store.path / f"{section}{bundles.SUFFIX}" for section in _SECTIONS}
    return {key: str(file) for key, file in found.items() if file.exists()}


def _pin_revisions(settings: ConfigDict, earlier: Record) -> ConfigDict:
    """Returns a copy of `settings` in which each backbone that the record names too is at the recorded hub commit."""
    pinned, now, then = copy.deepcopy(settings), config.flatten(settings), config.flatten(earlier.config)
    for name, commit in earlier.revisions.items():
        section = "backbone" if name == "main" or not settings.first_backbone.name else "first_backbone"
        if all(now[key] == then.get(key) for key in (f"{section}.name", f"{section}.revision")):
            pinned[section].revision = commit
    return pinned


def _check_backbones(blank: Model, record: Record, place: object) -> None:
    for name, encoder in blank.method.encoders.items():
        if encoder.backbone.sha256 != record.backbones.get(name):
            raise UserError(
                f"The weights of {encoder.backbone.name} are not those that {place} learned with "
                f"(SHA-256 {record.backbones.get(name, '')[:12]}). Point it at the original backbone."
            )
        mend = "Put the backbone's own config files beside its weights."
        now, then = blank.record.normalisations[name], record.normalisations[name]
        if not np.allclose(now, then):
            raise UserError(
                f"{encoder.backbone.name} normalises pixels by {now}, but {place} learned with {then}. {mend}"
            )
        found = blank.record.descriptions[name]
        wanted = record.descriptions.get(name, found)
        if wanted != found:
            keys = sorted(key for key in found | wanted if found.get(key) != wanted.get(key))
            changes = "; ".join(f"{key} is {found.get(key)!r}, not {wanted.get(key)!r}" for key in keys)
            raise UserError(f"{encoder.backbone.name} has the weights that {place} learned with, but {changes}. {mend}")
