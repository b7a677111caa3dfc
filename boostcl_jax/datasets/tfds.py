"""Image classification datasets from TensorFlow Datasets. Only preparing one needs TensorFlow."""

import contextlib
import importlib.util
import logging
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from boostcl_jax.datasets.downloads import explain_download
from boostcl_jax.datasets.records import TFRecords
from boostcl_jax.errors import UserError
from boostcl_jax.images.sets import Dataset, ImageSet, LazyImages, hold_out

# NAME[/CONFIG][:VERSION]. A namespace, as in "huggingface:mnist", would send TFDS to the network.
_NAME = re.compile(r"[A-Za-z]\w*(/[\w.+-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?", re.ASCII)
_TEST_SHARE = 0.2  # The papers split ImageNet-R, which has no official split, 80/20.
_SVHN_FILES = "http://ufldl.stanford.edu/housenumbers/{split}_32x32.mat"

_log = logging.getLogger(__name__)


def read_tfds(name: str, data_dir: str | None) -> Dataset:
    """Reads the labels of a dataset now, and each of its encoded images when it is asked for.

    Args:
        name: A TensorFlow Datasets name, as `NAME[/CONFIG][:VERSION]`.
        data_dir: Where prepared datasets are, or None for TFDS's own default.
    """
    if not _NAME.fullmatch(name):
        raise _explain_unknown(name, data_dir)
    builder = _open_dataset(name, data_dir)
    train, test = _read_train_and_test(builder)
    # ImageNet-R uses 200 of ImageNet's 1000 labels, so a class's id is its rank among those in use.
    used = np.unique(train.labels)
    test = test.subset(np.isin(test.labels, used))
    names = builder.info.features["label"].names
    return Dataset(
        class_names=[names[label] for label in used],
        train=ImageSet(train.images, np.searchsorted(used, train.labels)),
        test=ImageSet(test.images, np.searchsorted(used, test.labels)),
    )


def _open_dataset(name: str, data_dir: str | None) -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import constants

    root = os.path.expanduser(data_dir or constants.DATA_DIR)
    if "://" in root:
        raise UserError(f"The TFDS folder must be local, and {root} is not. Copy or mount it first.")
    builder = _find_prepared(root, name)
    if not builder:
        _prepare(name, root, data_dir)
        builder = _find_prepared(root, name)

    features = builder.info.features
    kinds = dict(features.items()) if isinstance(features, tfds.features.FeaturesDict) else {}
    image, label = kinds.get("image"), kinds.get("label")
    if not (isinstance(image, tfds.features.Image) and isinstance(label, tfds.features.ClassLabel)):
        raise UserError(
            f"tfds:{name} has the features {sorted(kinds)}. Choose one with an 'image' and a class 'label'."
        )
    return builder


def _find_prepared(root: str, name: str) -> Any:
    """The dataset as it is prepared in `root`, or None."""
    from tensorflow_datasets.core import DatasetNotFoundError, read_only_builder

    try:
        return read_only_builder.builder_from_files(name, data_dir=root)
    except DatasetNotFoundError:
        return None
    except Exception as error:  # JSON, protobuf and TFDS each have errors of their own.
        raise UserError(
            f"Cannot read the description of tfds:{name} in {root}: {error}. Prepare or copy it again."
        ) from error


def _prepare(name: str, root: str, data_dir: str | None) -> None:
    """Of the processes that share `root`, one prepares the dataset while the others wait."""
    import tensorflow_datasets as tfds

    family = re.split("[/:]", name)[0]
    if family not in tfds.list_builders(with_community_datasets=False):
        raise _explain_unknown(name, data_dir)
    if not _has_tensorflow():
        raise UserError(
            f"tfds:{name} is not prepared in {root}, and preparing it needs TensorFlow. Run "
            f'pip install ".[tfds]" and try again, which downloads it there. Or run tfds build {name} '
            f"--data_dir {shlex.quote(root)} on another machine and copy that folder here."
        )
    _log.warning("Downloading and preparing tfds:%s in %s, or waiting for a process that does.", name, root)
    try:
        # TFDS prints its progress, and stdout is for results.
        with filelock.FileLock(Path(root, f".{family}.lock")), contextlib.redirect_stdout(sys.stderr):
            if not _find_prepared(root, name):
                _keep_tensorflow_off_gpus()
                builder = tfds.builder(name, data_dir=root, try_gcs=False, file_format="array_record")
                if family == "svhn_cropped":
                    _leave_out_extra_split(builder)
                builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # Each dataset's own code fails in its own way.
        if not _find_prepared(root, name):  # Where a mount's locks do not reach other hosts, one may have come first.
            raise UserError(
                f"TFDS could not prepare {name} in {root}: {error}\nMend that, or copy a prepared folder there."
            ) from error


def _leave_out_extra_split(builder: Any) -> None:
    """SVHN's split "extra" is five times as large as the two that are read. TFDS has no switch for it."""

    def generate_splits(dl_manager: Any) -> dict[str, Any]:
        files = dl_manager.download({split: _SVHN_FILES.format(split=split) for split in ("train", "test")})
        return {split: builder._generate_examples(f"{split}_", file) for split, file in files.items()}

    builder._split_generators = generate_splits


def _keep_tensorflow_off_gpus() -> None:
    """TensorFlow's first operation takes nearly all memory of every GPU that it sees, and never gives it back."""
    # TFDS explains a failed import better. The other error means that the caller has started TensorFlow already.
    with contextlib.suppress(ImportError, RuntimeError):
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")


def _has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def _explain_unknown(name: str, data_dir: str | None) -> UserError:
    advice = explain_download(name, data_dir) or (
        "Check the name in https://www.tensorflow.org/datasets/catalog, or download the images yourself, "
        "arrange them as FOLDER/train/CLASS/IMAGE and FOLDER/test/CLASS/IMAGE, and use FOLDER as the source."
    )
    return UserError(f"TFDS has no dataset named {name!r}. {advice}")


def _read_train_and_test(builder: Any) -> tuple[ImageSet, ImageSet]:
    present = (split for split in ("train", "test", "validation") if split in builder.info.splits)
    labelled = filter(len, (_read_split(builder, split) for split in present))
    train, test = next(labelled, None), next(labelled, None)
    if train is None:
        raise UserError(f"tfds:{builder.name} has no labelled train, test or validation split. Choose another dataset.")
    return hold_out(train, _TEST_SHARE) if test is None else (train, test)


def _read_split(builder: Any, split: str) -> ImageSet:
    """Leaves images encoded: TFDS's own decoder gives palette PNGs the wrong colours."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto.tf_example_generated_pb2 import Example

    def field(record: bytes, key: str) -> Any:
        return Example.FromString(record).features.feature[key]

    info = builder.info.splits[split]
    try:
        records = _open_records(builder, [Path(shard) for shard in info.filepaths])
        labels = np.array([field(records[row], "label").int64_list.value[0] for row in range(len(records))], np.int32)
        if len(labels) != info.num_examples:
            raise OSError(f"it holds {len(labels)} of its {info.num_examples} examples")
    except (OSError, RuntimeError, IndexError, DecodeError) as error:
        raise UserError(
            f"The {split} split in {builder.data_dir} is damaged: {error}. "
            "Delete that folder, and prepare or copy it again."
        ) from error
    labelled = np.flatnonzero(labels >= 0)  # TFDS marks a secret label with -1.
    images = LazyImages(lambda position: field(records[position], "image").bytes_list.value[0], labelled)
    return ImageSet(images, labels[labelled])


def _open_records(builder: Any, shards: list[Path]) -> Any:
    """Returns the serialised examples, which any thread may fetch by position."""
    # Folders older than the choice of formats name none.
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    if file_format == "array_record":
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        return ArrayRecordDataSource([str(shard) for shard in shards])
    if file_format == "tfrecord":
        return TFRecords(shards)
    raise UserError(f"{builder.data_dir} holds {file_format} files. Prepare it as array_record or tfrecord.")
