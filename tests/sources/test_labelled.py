import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode
from boostcl_jax.sources.labelled import from_memory, read_source
from boostcl_jax.sources.names import check_near

PIXELS = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((2, 2, 3), np.uint8)
NEAR = ["Barn Owl", "barn owl ", "barn  owl", "barnowl", "barn\u00a0owl", "\uff42arn owl", "barn owl\u200b\0"]


@pytest.mark.parametrize("name", NEAR)
def test_a_name_near_a_known_one_is_refused_unless_it_is_known_too(name):
    with pytest.raises(UserError, match=r"--same .*same=\{.*--distinct.*distinct=True"):
        check_near(["otter", name], ["barn owl", "bus"])
    check_near(["otter", name, "barn owl", "barn owls"], ["barn owl", name])


def test_the_suggested_flag_can_be_pasted_into_a_shell():
    with pytest.raises(UserError) as error:
        check_near(["Cooper's $hawk"], ["cooper's $hawk"])
    assert shlex.split(re.search(r"add (--same .*?) \(in", str(error.value))[1])[1] == "Cooper's $hawk=cooper's $hawk"


def test_near_names_in_one_source_must_be_joined_or_kept_apart(make_files):
    root = make_files("Apple/1.png", "apple/2.png", "bus/3.png")
    with pytest.raises(UserError, match="--same 'Apple=apple'"):
        read_source(root)
    names, images = read_source(root, same={"Apple": "apple"})
    assert (names, images.labels.tolist()) == (["apple", "bus"], [0, 0, 1])
    for options in ({"distinct": True}, {"known": ["Apple", "apple"]}):
        assert read_source(root, **options)[0] == ["Apple", "apple", "bus"]
    with pytest.raises(UserError, match="--same 'bus=Bus'"):
        read_source(root, known=["Apple", "apple", "Bus"])


def test_renaming_sorts_the_classes_again_and_knows_both_unicode_forms(make_files):
    names, images = read_source(make_files("caf\u00e9/1.png", "d/2.png"), same={"cafe\u0301": "z"})
    assert (names, [path.name for path in images.images]) == (["d", "z"], ["2.png", "1.png"])


@pytest.mark.parametrize("options", [{"same": {"cat": "cat"}}, {"known": ["cat"]}])
def test_one_class_with_subfolders_can_be_meant(make_files, options):
    root = make_files("cat/2023/1.png", "cat/2024/1.png")
    with pytest.raises(UserError, match="--same 'cat=cat'"):
        read_source(root)
    assert read_source(root, **options)[0] == ["cat"]


@pytest.mark.parametrize(
    "images",
    [PIXELS, list(PIXELS), map(Image.fromarray, PIXELS), list(PIXELS[..., 0])],
    ids=["array", "list", "lazy", "grey"],
)
def test_images_in_memory_keep_their_order(images):
    names, found = from_memory(images, iter("bab"))
    assert (names, found.labels.tolist()) == (["a", "b"], [1, 0, 1])
    assert [decode(image).getpixel((0, 0))[0] for image in found.images] == [0, 1, 2]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([2, 10, 2], ["10", "2"]),
        (np.array([[2], [10], [2]]), ["10", "2"]),
        (np.array([2, 0.1, 2], np.float32), ["0.1", "2"]),
        (np.array([True, False, True]), ["False", "True"]),
        (np.array([b"b", b"a", b"b"]), ["a", "b"]),
        (["e\u0301", "007", "\u00e9"], ["007", "\u00e9"]),
        ([("b", 1), ("a", 1), ("b", 1)], ["('a', 1)", "('b', 1)"]),
    ],
)
def test_labels_of_any_type_become_text(labels, names):
    found, images = from_memory(PIXELS, labels)
    assert (found, images.labels.tolist()) == (names, [1, 0, 1])


def test_pandas_columns_are_read_by_position():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"path": ["x.png", "y.png"], "label": pandas.array([5, 3], "Int64")}, index=[9, 0])
    for labels in (frame.label, frame[["label"]], frame.label.astype("category")):
        names, images = from_memory(frame.path, labels)
        assert (names, images.images, images.labels.tolist()) == (["3", "5"], [Path("x.png"), Path("y.png")], [1, 0])
    for labels in (frame.label.shift(), [1, pandas.NaT]):
        with pytest.raises(UserError, match="missing or blank"):
            from_memory(frame.path, labels)
    with pytest.raises(UserError, match="2 columns"):
        from_memory(frame.path, frame)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (PIXELS, [1, 2], r"3 image\(s\) and 2 label"),
        (PIXELS, ["a", None, "b"], "position 1: None"),
        (PIXELS, np.array([1, 2, np.nan]), "position 2"),
        (PIXELS, ["a", " ", ""], "2 label.*position 1"),
        (PIXELS, "cat", "labels as a list"),
        (PIXELS, 3, "labels as a list"),
        (PIXELS, {"a", "b", "c"}, "labels as a list"),
        (PIXELS, np.eye(3), "one-hot"),
        (PIXELS, ["a", "A", "b"], "--same 'A=a'"),
        (PIXELS[0], [1, 2], "one image"),
        ([], [], "no images"),
    ],
)
def test_wrong_images_or_labels_are_explained(images, labels, message):
    with pytest.raises(UserError, match=message):
        from_memory(images, labels)


def test_same_takes_labels_as_they_were_given():
    assert from_memory(PIXELS, [1, 2, 1], same={1: "cat"})[0] == ["2", "cat"]
    with pytest.raises(UserError, match="blank name"):
        from_memory(PIXELS, [1, 2, 1], same={1: ""})


def test_a_same_that_matches_nothing_is_named(make_files, caplog):
    root, same = make_files("photos/apple/1.png"), {"Aple": "bus", "apple": "pear"}
    (root / "t.csv").write_text("path,label\nphotos/apple/1.png, apple\n")
    assert read_source(root / "photos", same=same)[0] == read_source(root / "t.csv", same=same)[0] == ["pear"]
    assert from_memory(PIXELS[:1], ["apple"], same=same)[0] == ["pear"]
    assert [message.endswith("no class is named 'Aple'.") for message in caplog.messages] == [True] * 3


@pytest.mark.parametrize(
    ("tops", "known"),
    [
        (["PrivateTest", "PublicTest", "Training"], []),
        (["test", "trainval"], []),
        (["test", "train_aug"], []),
        (["test_v2", "train"], []),
        (["january", "february"], ["apple", "bus"]),
    ],
)
def test_splits_and_batches_are_no_classes_unless_they_are_meant(make_files, tops, known):
    root = make_files(*(f"{top}/{name}/1.png" for top in tops for name in ("apple", "bus")))
    with pytest.raises(UserError, match=rf"\(apple, bus\). Pass \S*/{tops[-1]} .*--same"):
        read_source(root, known=known)
    assert read_source(root, known=known, same=dict(zip(tops, tops, strict=True)))[0] == sorted(tops)
