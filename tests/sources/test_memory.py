import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode
from boostcl_jax.sources.labelled import from_memory
from boostcl_jax.sources.memory import list_images

PIXELS = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((5, 6, 3), np.uint8)


class Pairs:
    """A dataset as PyTorch has them, of tensors with their channels first."""

    def __init__(self, labels, classes):
        self.labels, self.classes, self.fetched = labels, classes, 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        self.fetched += 1
        return np.moveaxis(PIXELS[row], -1, 0) / 255, self.labels[row]


class Columns:
    """What is used of Hugging Face's `Dataset`."""

    def __init__(self, columns, features):
        self.content, self.features = columns, features

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, key):
        return self.content[key] if isinstance(key, str) else {name: self.content[name][key] for name in self.features}

    def with_format(self, _):
        return self

    def select_columns(self, names):
        return Columns(self.content, {name: self.features[name] for name in names})


def hugging_face(labels):
    class_label = type("ClassLabel", (SimpleNamespace,), {})(names=["b", "a"])
    return Columns({"img": list(map(Image.fromarray, PIXELS)), "kind": labels}, {"img": None, "kind": class_label})


def levels(images):
    return [decode(image).getpixel((0, 0))[0] for image in images]


def labelled(source):
    names, found = from_memory(source, None)
    return list(zip(levels(found.images), [names[label] for label in found.labels], strict=True))


@pytest.fixture
def paths(tmp_path):
    for row, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
    return sorted(tmp_path.iterdir())


def test_every_kind_of_collection_gives_its_images_and_names_in_order(paths):
    records = [{"bytes": path.read_bytes(), "path": None} for path in paths]
    for source in [
        pd.DataFrame({"File Name": paths, "Class": pd.Categorical(list("bab")), 7: np.nan}, index=[5, 5, 0]),
        pd.DataFrame({"image": list(PIXELS), "label": list("bab")}),
        pd.DataFrame({"photo": list(map(Image.fromarray, PIXELS)), "b": [True, False, True], "a": [0, 1, 0]}),
        pd.DataFrame({"image": records, "labels": [["b"], ["a"], ["b"]]}),
        Pairs([0, 1, 0], ["b", "a"]),
        hugging_face([0, 1, 0]),
        list(zip(paths, "bab", strict=True)),
        [{"image": path, "label": label} for path, label in zip(paths, "bab", strict=True)],
    ]:
        assert labelled(source) == [(0, "b"), (1, "a"), (2, "b")]
        assert levels(list_images(source)) == [0, 1, 2]
    assert levels(list_images(paths[0].parent)) == levels(list_images(np.moveaxis(PIXELS, -1, 1))) == [0, 1, 2]


def test_names_are_found_through_torchs_wrappers():
    data = pytest.importorskip("torch.utils.data")
    joined = data.ConcatDataset([Pairs([0, 1], ["cat", "dog"]), Pairs([0, 0, 1], ["rose", "tulip"])])
    assert labelled(data.Subset(joined, [4, 0, 2])) == [(2, "tulip"), (0, "cat"), (0, "rose")]
    with pytest.raises(UserError, match=r"loader\.dataset"):
        list_images(data.DataLoader(joined))


def test_a_stream_with_a_length_is_iterated_and_an_empty_frame_has_no_images():
    class IterableDataset(Pairs):
        def __getitem__(self, row):
            raise NotImplementedError

        def __iter__(self):
            return zip(PIXELS, self.labels, strict=True)

    assert levels(list_images(IterableDataset([0, 1, 0], None))) == [0, 1, 2]
    with pytest.raises(UserError, match="can be indexed"):
        from_memory(IterableDataset([0, 1, 0], None), None)
    assert list_images(pd.DataFrame({"path": [], "label": []})) == []


def test_classes_that_are_numbers_are_no_names():
    assert labelled(Pairs([1, 2], [1, 2])) == [(0, "1"), (1, "2")]


def test_a_dataset_is_fetched_on_demand():
    dataset = Pairs([0, 1, 0], ["b", "a"])
    images = list_images(dataset)[1:]
    assert (dataset.fetched, levels(images), dataset.fetched) == (0, [1, 2], 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (hugging_face([0, -1, 1]), "missing or blank, the first at position 1"),
        ({"train": hugging_face([0, 1, 0])}, r"dataset\['train'\]"),
        (pd.DataFrame({"image": list(PIXELS), "label": ["a", None, "b"]}), "Row 1: the label is blank"),
        (pd.DataFrame({"image": list(PIXELS), "label": [[1], [1, 2], [2]]}), "Row 1: the label is a list"),
        (pd.DataFrame({"path": [], "label": []}), "no rows"),
        (PIXELS, "no labels"),
    ],
)
def test_what_cannot_be_learned_is_explained(source, message):
    with pytest.raises(UserError, match=message):
        from_memory(source, None)


@pytest.mark.processes
def test_no_heavy_library_is_imported_unasked():
    code = "import sys, boostcl_jax.sources.labelled; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "torch", "datasets", "tifffile", "imagecodecs", "bs4"} & set(modules)
