import itertools
import os
from pathlib import Path

import pytest

from boostcl_jax.errors import UserError
from boostcl_jax.sources.folders import find_images, read_class_folder

CLUTTER = [".DS_Store", "._1.jpg", "__MACOSX/1.jpg", "Thumbs.db", "desktop.ini", ".cache/1.jpg"]


def relative(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


def test_images_are_found_in_order_and_clutter_is_not(make_files):
    root = make_files("b.JPG", "a/z.HeIc", "a/deep/1.tiff", "notes.txt", *CLUTTER)
    assert relative(find_images([root]), root) == ["a/deep/1.tiff", "a/z.HeIc", "b.JPG"]


def test_a_named_path_is_always_yielded(make_files):
    root, names = make_files("notes.txt", ".hidden.png"), ["notes.txt", "missing.jpg", ".hidden.png"]
    assert relative(find_images(str(root / name) for name in names), root) == names


def test_folders_are_listed_only_when_reached(make_files):
    root = make_files("a/1.png", "b/1.png")
    found = find_images([root])
    next(found)
    make_files("b/2.png")
    assert relative(found, root) == ["b/1.png", "b/2.png"]


def test_links_are_followed_but_loops_are_not(make_files):
    root = make_files("photos/cat/1.png", "photos/dog/1.png", "elsewhere/2.png") / "photos"
    links = {"more": "../../elsewhere", "self": ".", "up": "..", "top": "../..", "gone.png": "nothing"}
    for name, target in links.items():
        (root / "cat" / name).symlink_to(target)
    expected = ["cat/1.png", "cat/gone.png", "cat/more/2.png", "dog/1.png"]
    assert relative(find_images([root]), root) == expected
    assert relative(read_class_folder(root)[1].images, root) == expected


def test_a_folder_that_cannot_be_listed_is_passed_on_to_be_reported(make_files, monkeypatch):
    root, listdir = make_files("locked/1.png", "open/1.png"), os.listdir

    def guarded(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", guarded)
    assert relative(find_images([root]), root) == ["locked", "open/1.png"]


def test_class_names_stay_as_they_are(make_files, caplog):
    expected = ["007", "7", "=sum", "red, ripe apple", "train", "猫"]
    root = make_files(*(f"{name}/nested/1.png" for name in expected), *CLUTTER, "7/Thumbs.db")
    names, images = read_class_folder(root)
    assert names == expected
    assert [names[label] for label in images.labels] == [path.parts[-3] for path in images.images]
    (message,) = caplog.messages
    assert "Passed over 7 " in message


@pytest.mark.parametrize(
    "left",
    [
        *("@eaDir/1.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/a/1.png", "@Recently-Snapshot/1.png", "$Recycle.Bin/1.png"),
        *("System Volume Information/1.png", "lost+found/1.png", "~snapshot/1.png", "Previews.lrdata/1.jpg"),
        *("1.sync-conflict-20240101-120000-ABC.png", "1 (laptop's conflicted copy 2024-01-01).png"),
        *(
            "RECYCLER/S-1/1.png",
            "My.photoslibrary/1.png",
            "a (Selective Sync Conflict)/1.png",
            "CaptureOne/Cache/1.png",
        ),
    ],
)
def test_what_devices_and_sync_tools_leave_is_named_and_is_neither_image_nor_class(make_files, caplog, left):
    root = make_files("@home/1.png", "#1/1.png", left, f"@home/{left}")
    names, images = read_class_folder(root)
    assert (names, len(images)) == (["#1", "@home"], 2)
    assert list(find_images([root])) == images.images
    assert [f"{left.split('/')[0]!r} (2)" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize(
    "files",
    [
        ["cat/1.png"],
        ["train/1.png"],
        ["cat/1.png", "cat/more/2.png", "cat/more/3.png"],
        ["bullet train/1.png", "test tube/1.png", "train/1.png"],
        ["valid/1.png", "invalid/1.png"],
        ["apple/1.png", "test/1.png", "valid/1.png"],
        ["cat/2023/1.png", "dog/2023/1.png", "test/1.png"],
    ],
)
def test_classes_that_only_resemble_another_layout_are_read(make_files, files):
    assert read_class_folder(make_files(*files))[0] == sorted({name.split("/")[0] for name in files})


def test_one_class_may_have_a_table_beside_it(make_files):
    assert read_class_folder(make_files("cat/1.png", "predictions.csv"))[0] == ["cat"]


def test_both_unicode_forms_are_one_class(make_files):
    names, images = read_class_folder(make_files("cafe\u0301/1.png", "caf\u00e9/2.png", "caff/1.png"))
    assert (names, images.labels.tolist()) == (["caff", "caf\u00e9"], [0, 1, 1])


def test_other_files_get_one_warning(make_files, caplog):
    _, images = read_class_folder(make_files("README", "a/1.png", *(f"a/{n}.raw" for n in range(4))))
    (message,) = caplog.messages
    assert len(images) == 1
    assert all(part in message for part in ("5 file", "README", "0.raw", "2 more"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "does not exist"),
        (["data"], "is not a folder"),
        (["data/.DS_Store"], "holds no classes"),
        (["data/a/1.png", "data/b/notes.txt"], "No images in .*data/b"),
        (["data/1.png"], "directly in .*1.png"),
        (["data/1.png", "data/a/1.png"], "directly in .*1.png"),
        (["data/train/a/1.png", "data/test/a/1.png"], "Pass .*data/train "),
        (["data/Train/a/1.png", "data/VAL/a/1.png"], "Pass .*data/Train "),
        (["data/train/a/1.png", "data/validation/a/1.png", "data/cover.png"], "Pass .*data/train "),
        (["data/Training/a/1.png", "data/Testing/a/1.png"], "Pass .*data/Training "),
        (["data/seg_train/a/1.png", "data/seg_test/a/1.png", "data/seg_pred/1.png"], "Pass .*data/seg_train "),
        (["data/TrainingSet/a/1.png", "data/val2017/a/1.png"], "Pass .*data/TrainingSet "),
        (["data/x/a/1.png", "data/x/b/1.png", "data/__MACOSX/x/1.png"], r"\(a, b\). Pass .*data/x "),
        (["data/x/a/1.png", "data/x/b/1.png", "data/x/cover.png"], "Pass .*data/x "),
        (["data/x/y/a/1.png", "data/x/y/b/1.png"], "Pass .*data/x/y "),
        (["data/x/a/1.png"], "Pass .*data/x "),
        (["data/1.png", "data/labels.csv"], "If .*labels.csv holds the labels"),
        (["data/images/1.png", "data/labels.csv"], "If .*labels.csv holds the labels"),
    ],
)
def test_a_wrong_layout_is_explained(make_files, files, message):
    with pytest.raises(UserError, match=message):
        read_class_folder(make_files(*files) / "data")


def test_what_may_be_left_over_is_read_with_a_warning(make_files, caplog):
    root = make_files("cache/trashbox/1.png", "cache/a/thumbnails/1.png", "cache/a/Folder.jpg", "cache/recycler/1.png")
    names, images = read_class_folder(root / "cache", meant=["recycler"])
    assert (names, len(images)) == (["a", "recycler", "trashbox"], 4)
    assert "include Folder.jpg, thumbnails, trashbox, which" in caplog.text


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("1.jpg", "1_mask.png"),
        ("scan (1).png", "scan (1)_MASK_1.png"),
        ("img_1.tif", "mask_1.tif"),
        ("1_sat.jpg", "1-seg.png"),
        ("images/1.jpg", "masks/1.jpg"),
        ("1.jpg", "ground_truth/1_gt.png"),
    ],
)
def test_a_mask_is_left_out_by_name_but_only_beside_its_photo(make_files, caplog, photo, mask):
    root = make_files(f"a/{photo}", f"a/{mask}", "b/face_mask.jpg", "b/1_mask.png")
    assert relative(read_class_folder(root)[1].images, root) == [f"a/{photo}", "b/1_mask.png", "b/face_mask.jpg"]
    assert f"Left out 1 mask(s) of the photos beside them: {root / 'a' / mask}" in caplog.text


@pytest.mark.parametrize("other", ["a/1.png", "masks/a/1.png"])
def test_a_file_of_a_photos_name_is_remarked(make_files, caplog, other):
    assert len(read_class_folder(make_files("a/1.jpg", other, "b/1.png"))[1]) == 3
    assert "1 file(s) are named after another photo" in caplog.text and "masks" in caplog.text


def test_folders_that_all_link_to_each_other_are_refused_quickly(make_files):
    root = make_files(*(f"{name}/1.png" for name in range(14)))
    for name, other in itertools.permutations(range(14), 2):
        (root / f"{name}/to {other}").symlink_to(f"../{other}")
    for read in (read_class_folder, lambda root: list(find_images([root]))):
        with pytest.raises(UserError, match="more than 20 ways"):
            read(root)


def test_a_folder_too_deep_is_refused(make_files):
    with pytest.raises(UserError, match="more than 200 folders deep"):
        read_class_folder(make_files("a/" * 210 + "1.png", "b/1.png"))
