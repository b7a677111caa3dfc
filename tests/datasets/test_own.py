import pytest

from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.errors import UserError

IMAGES = ["i/1.png", "i/2.png", "i/3.png"]
TABLE = "path,label,split\ni/1.png,a,Train\ni/2.png,b,training\n"


def read(source, **settings):
    """The class names, and the file names and labels of each split."""
    benchmark = load_benchmark(str(source), num_tasks=1, class_order_seed=None, **settings)
    (task,) = benchmark.tasks
    splits = (zip(part.images, part.labels, strict=True) for part in (task.train, task.test))
    return benchmark.class_names, *({path.stem: label for path, label in split} for split in splits)


EXPECTED = ["a", "b"], {"1": 0, "2": 1}, {"3": 1}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "valid"),
        ("Training", "Testing"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "test/images"),
        ("photos/train", "photos/val"),
    ],
)
def test_splits_are_found_by_their_usual_names(make_files, train, test):
    assert read(make_files(f"{train}/a/1.png", f"{train}/b/2.png", f"{test}/b/3.png")) == EXPECTED


def test_a_test_split_comes_before_a_validation_split_and_may_have_empty_classes(make_files, caplog):
    root = make_files("train/a/1.png", "train/b/2.png", "test/b/3.png", "test/a/.keep", "val/a/4.png")
    assert read(root) == EXPECTED
    assert "no test images, such as 'a'" in caplog.text


def test_a_table_for_each_split(make_files):
    root = make_files("train/1.png", "train/2.png", "test/3.png")
    (root / "train.csv").write_text("path,label\ntrain/2.png,b\ntrain/1.png,a\n")
    (root / "test.tsv").write_text("path\tlabel\ntest/3.png\tb\n")
    assert read(root) == EXPECTED


@pytest.mark.parametrize("split", ["test", "VAL"])
def test_one_table_with_a_column_of_splits(make_files, split):
    root = make_files(*IMAGES)
    (root / "all.csv").write_text(f"{TABLE}i/3.png,b,{split}\n")
    assert read(root / "all.csv") == read("all.csv", data_dir=str(root)) == EXPECTED


def test_a_table_without_splits_needs_a_validation_share(make_files):
    table = make_files(*IMAGES) / "all.csv"
    table.write_text("path,label\ni/1.png,a\ni/2.png,b\ni/3.png,b\n")
    _, train, test = read(table, validation=0.5)
    assert (train | test, len(test)) == ({"1": 0, "2": 1, "3": 1}, 1)
    with pytest.raises(UserError, match=r"split.*data\.validation"):
        read(table)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("i/3.png,b,", "Row 4: the split is ''"),
        ("i/2.png,b,test", "Row 4: row 3 trains on this test image"),
        ("i/3.png,B,test", "'B', where train/ has 'b'"),
    ],
)
def test_a_wrong_split_is_explained(make_files, row, message):
    table = make_files(*IMAGES) / "all.csv"
    table.write_text(TABLE + row)
    with pytest.raises(UserError, match=message):
        read(table)


def test_two_candidates_for_a_split_are_not_chosen_between(make_files):
    with pytest.raises(UserError, match=r"Both .*val and .*valid "):
        read(make_files("train/a/1.png", "train/b/1.png", "val/a/2.png", "valid/a/3.png"))


def test_near_names_are_kept_apart_with_a_warning(make_files, caplog):
    assert read(make_files("train/A/1.png", "train/a/2.png", "test/a/3.png"))[0] == ["A", "a"]
    assert "'A' and 'a'" in caplog.text


@pytest.mark.parametrize("unlabelled", ["test/4.png", "test/test/4.png"])
def test_the_validation_split_stands_in_for_unlabelled_test_images(make_files, caplog, unlabelled):
    assert read(make_files("train/a/1.png", "train/b/2.png", "valid/b/3.png", unlabelled)) == EXPECTED
    assert "validation split is tested on" in caplog.text


def test_each_split_may_hold_its_table(make_files):
    root = make_files("train/1.png", "train/2.png", "valid/3.png")
    (root / "train/_annotations.csv").write_text("filename,width,class\n1.png,9,a\n2.png,9,b\n")
    (root / "valid/_annotations.csv").write_text("filename,width,class\n3.png,9,b\n")
    assert read(root) == EXPECTED
