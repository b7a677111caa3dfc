"""A corrected model is the one that would have been learned without the mistake."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from boostcl_jax import UserError, export, forget, info, learn, load, merge, rename, rollback, train
from boostcl_jax.features.encoder import Encoder
from boostcl_jax.storage.store import Store
from tests import synthetic


def some(*labels, first=0, count=6, name=None):
    return [(name or f"class-{label}", label, n) for label in labels for n in range(first, first + count)]


def pixels(entries):
    return [synthetic.image(label, number, noise=60) for _, label, number in entries]


def written(folder, entries):
    for (name, label, number), image in zip(entries, pixels(entries), strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name / f"{label}-{number}.png")
    return folder


@pytest.fixture(scope="module")
def original(taught):
    return taught(some(0, 1, 2), some(3, 4))


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@settings(max_examples=6)
@given(st.permutations(some(0, 1, 2, 3, 4)), st.integers(1, 29))
def test_any_order_or_split_of_the_images_gives_one_model(taught, original, assert_same, entries, cut):
    assert_same(taught(entries[:cut], entries[cut:]), original)


def test_forgetting_images_gives_the_model_that_never_saw_them(boostcl, taught, model, assert_same, original, tmp_path):
    wrong = some(0, count=2) + some(3) + some(4, first=5, count=1)
    said = boostcl("forget", model, written(tmp_path / "wrong", wrong)).out
    assert "Forgot 9 images, and with them class-3." in said
    assert_same(model, taught([entry for entry in some(0, 1, 2, 3, 4) if entry not in wrong]))
    assert "Back: class-3." in boostcl("rollback", model).out
    assert_same(model, original)


def test_a_wrong_photo_is_forgotten_by_its_file_and_can_be_learned_again(
    boostcl, taught, model, assert_same, original, tmp_path
):
    photo = written(tmp_path / "photos", some(1, count=1)) / "class-1" / "1-0.png"
    boostcl("forget", model, photo)
    assert "never learned 1 of these 1 images" in boostcl("forget", model, photo, status=2).err
    assert_same(taught(some(1, count=1), path=model), original)


def test_an_image_that_was_forced_in_twice_is_forgotten_whole(taught, model, assert_same, original):
    extra = some(1, first=50, count=2)
    taught(extra, extra, path=model, force=True)
    assert forget(model, pixels(extra), ["class-1"] * 2)["images"] == 4
    assert_same(model, original)


def test_an_image_under_two_classes_is_warned_of_and_either_can_be_forgotten(
    taught, model, assert_same, original, caplog
):
    wrong = some(1, count=1, name="class-2")
    taught(wrong, path=model)
    assert "under two classes, such as class-1 and class-2" in caplog.text
    forget(model, pixels(wrong), ["class-2"])
    assert_same(model, original)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (some(0, first=4, count=3), "never learned 1 of these 3 images"),
        (some(0, count=2, name="class-1"), "the first as 'class-0' and not 'class-1'"),
        (some(0, 1, 2, 3, 4), "all that"),
    ],
)
def test_it_refuses_to_subtract_what_it_never_added(model, entries, message):
    with pytest.raises(UserError, match=message):
        forget(model, pixels(entries), [name for name, _, _ in entries])
    assert [path.name for path in sorted(model.glob("task-*"))] == ["task-0001", "task-0002"]


def test_a_class_is_forgotten_without_its_images_and_purged(boostcl, taught, model):
    said = boostcl("forget", model, "--class", "class-0", "class-3", "--purge").out
    assert "stays in the scatter" in said
    assert "counts twice if they return" in said
    assert load(model).predict(pixels(some(1, 2, 4, first=70, count=1))) == ["class-1", "class-2", "class-4"]
    assert [path.name for path in model.glob("task-*")] == ["task-0003"]
    assert not any(b"class-0" in path.read_bytes() for path in model.rglob("*") if path.is_file())
    assert not Store(model).latest().forgotten()
    assert "purged" in boostcl("rollback", model, status=2).err
    assert load(taught(some(0), path=model)).classes == ["class-1", "class-2", "class-4", "class-0"]
    assert rollback(model)["removed"] == ["class-0"]


@pytest.mark.parametrize(("label", "message"), [("Class-2", "--same 'Class-2=class-2'"), ("clas-2", "another class")])
def test_a_misspelled_label_takes_no_image_out_of_its_right_class(taught, model, assert_same, original, label, message):
    wrong = some(1, count=1, name="class-2")
    taught(wrong, path=model)
    with pytest.raises(UserError, match=message):
        forget(model, pixels(wrong), [label])
    forget(model, pixels(wrong), [label], same={label: "class-2"})
    assert_same(model, original)


@settings(max_examples=8, derandomize=True)
@given(st.randoms(use_true_random=True))
def test_images_of_forgotten_classes_count_once_however_they_return(
    taught, original, assert_same, tmp_path_factory, random
):
    model = shutil.copytree(original, tmp_path_factory.mktemp("returns") / "model")
    images = [entry[1:] for entry in some(2, 3, 4) + some(2, first=6, count=3)]
    names = {image: f"class-{image[0]}" for image in images[:18]}  # of those that the model holds now
    for step in ["class", "class", *random.choices(["learn", "learn", "class", "images"], k=4)]:
        absent = [image for image in images if image not in names]
        if step == "learn" and absent:
            chosen = random.sample(absent, random.randint(1, min(len(absent), 7)))
            names |= {image: random.choice([f"class-{image[0]}", "other"]) for image in chosen}
            taught([(names[image], *image) for image in chosen], path=model)
        elif step == "class" and names:
            gone = random.choice(list(names.values()))
            forget(model, classes=gone)
            names = {image: name for image, name in names.items() if name != gone}
        elif names:
            forget(
                model, pixels([(names.pop(image), *image) for image in random.sample(list(names), len(names) // 3 + 1)])
            )
        state = Store(model).latest().state()
        freedom = (state["stages.main.head.counts"] - 1).sum() + state["stages.main.head.dropped"]
        assert freedom <= 12 + len(images) - len(load(model).classes)
    if absent := [(f"class-{image[0]}", *image) for image in images if image not in names]:
        taught(absent, path=model)
    assert info(model)["remains"] == 0
    assert_same(model, taught(some(0, 1) + absent + [(name, *image) for image, name in names.items()]))


def test_a_part_of_a_forgotten_class_returns_and_the_rest_is_forgotten_later(taught, model, assert_same, tmp_path):
    forget(model, classes="class-4")
    rename(model, "class-3", "three")
    taught(some(4, count=2), path=model)
    apart = taught(some(0, 1, 2) + some(3, name="three") + some(4, count=2) + some(4, first=2, count=4, name="rest"))
    forget(apart, classes="rest")
    assert_same(model, apart)
    assert info(model)["remains"] == 4
    export(model, tmp_path / "out")
    digest = next(iter(Store(model).latest().forgotten()[0].digests))
    assert not any(digest in path.read_bytes() for path in (tmp_path / "out").iterdir())
    rollback(model)
    assert forget(model, written(tmp_path / "all", some(4)))["images"] == 6
    assert_same(model, taught(some(0, 1, 2) + some(3, name="three")))


def test_a_forgotten_class_returns_through_a_merge_once_or_not_at_all(taught, model, assert_same, original, tmp_path):
    forget(model, classes=["class-3", "class-4"])
    merge(tmp_path / "all", taught(some(4, count=2)), model, taught(some(3) + some(4, first=2, count=4)))
    assert_same(tmp_path / "all", original)
    mixed = taught(some(3, 4, 5))
    with pytest.raises(UserError, match="would count twice"):
        merge(model, model, mixed)
    forget(model, pixels(some(3, 4)))
    merge(model, model, mixed)
    assert_same(model, taught(some(0, 1, 2, 3, 4, 5)))


def test_copies_that_forgot_one_class_keep_it_once(taught, model, assert_same, tmp_path):
    forget(model, classes="class-4")
    other = shutil.copytree(model, tmp_path / "other")
    taught(some(5), path=model), taught(some(0, first=6), path=other)
    merge(model, model, other)
    assert_same(taught(some(4), path=model), taught(some(0, 1, 2, 3, 4, 5) + some(0, first=6)))


def test_only_a_call_that_trained_nothing_has_an_estimate(backbone, tmp_path, caplog):
    def teach(entries):
        names = [name for name, _, _ in entries]
        return learn(tmp_path, pixels(entries), names, method="one-pass", overrides=synthetic.settings(backbone))

    two, one = teach(some(0, 1)), teach(some(2) + some(0, count=1, name="class-2"))
    assert (two["trained"], two["estimated_accuracy"], two["per_class"]["class-0"]["estimated_accuracy"]) == (
        True,
        None,
        None,
    )
    assert (one["trained"], one["estimated_from"], one["suspects"][0]["index"]) == (False, 7, 6)
    assert "under two classes" in caplog.text
    assert "boostcl forget" not in caplog.text


def test_a_summary_that_fails_leaves_the_model_as_it_was(taught, model, assert_same, original, monkeypatch):
    monkeypatch.setattr("boostcl_jax.evaluation.leave_one_out._answer", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        taught(some(5), path=model)
    assert_same(model, original)


def test_the_history_can_be_purged_afterwards(boostcl, model):
    boostcl("forget", model, "--class=class-4")
    boostcl("forget", model, "--purge")
    assert [path.name for path in model.glob("task-*")] == ["task-0004"]
    assert (Store(model).latest().forgotten(), info(model)["remains"]) == ([], 6)
    boostcl("forget", model, "--purge")
    assert [step["command"] for step in info(model)["history"]] == ["learn", "learn", "forget", "forget"]
    assert info(model)["tasks"] == 2


def test_joining_gives_the_model_that_had_one_name_all_along(boostcl, taught, model, assert_same, original, tmp_path):
    assert "add --join" in boostcl("rename", model, "class-0", "class-4", status=2).err
    boostcl("rename", model, "class-0", "class-4", "--join")
    assert load(model).classes == ["class-1", "class-2", "class-3", "class-4"]
    assert_same(model, taught(some(0, name="class-4") + some(1, 2, 3, 4)))
    boostcl("forget", model, written(tmp_path / "old", some(0)))  # under a name that the model has no more
    assert_same(model, taught(some(1, 2, 3, 4)))


@pytest.mark.parametrize("method", ["lda", "ridge"])
def test_a_renamed_class_keeps_its_answers_its_images_and_its_place(boostcl, taught, method):
    model, images = taught(some(0, 1), method=method), pixels(some(0, 1, first=70))
    before = load(model).predict_proba(images)
    boostcl("rename", model, "class-0", "rose")
    np.testing.assert_array_equal(load(model).predict_proba(images), before)
    assert info(model)["history"][0]["classes"] == ["rose", "class-1"]
    assert learn(model, pixels(some(0, count=7)), ["rose"] * 7)["repeats"] == 6
    rename(model, "rose", "tulip")
    assert rollback(model)["restored"] == ["rose"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rename", "clas-0", "x"], "Did you mean 'class-0'?"),
        (["rename", "class-0", " "], "blank"),
        (["rename", "class-0", "x", "--join"], "no class 'x'"),
        (["forget"], "Say what to forget"),
        (["forget", "a.png", "--class=class-0"], "either"),
        (["forget", "--class=x"], "no class 'x'"),
        (["merge", "."], "two or more"),
    ],
)
def test_mistakes_are_named(boostcl, original, words, message):
    assert message in boostcl(words[0], original, *words[1:], status=2).err


def test_a_method_that_cannot_be_corrected_names_the_one_that_can(boostcl, taught, original, tmp_path):
    ncm = taught(some(0, 1), method="ncm")
    for words in (["forget", ncm, "--class=class-0"], ["rename", ncm, "class-0", "class-1", "--join"]):
        assert "ncm, which cannot" in (message := boostcl(*words, status=2).err)
        assert "--method lda" in message
    for pair in [(ncm, original), (original, ncm)]:
        assert "lda" in boostcl("merge", tmp_path / "out", *pair, status=2).err
    assert not (tmp_path / "out").exists()


def test_merging_gives_the_model_that_saw_all(boostcl, taught, assert_same, original, tmp_path):
    parts = (
        taught(some(1, 2, count=4)),
        taught(some(2, first=4, count=2) + some(0)),
        taught(some(1, first=4, count=2) + some(3, 4)),
    )
    assert "30 images" in boostcl("merge", tmp_path / "all", *parts).out
    assert_same(tmp_path / "all", original)
    assert "holds a model already" in boostcl("merge", tmp_path / "all", *parts, status=2).err
    rollback(tmp_path / "all")
    assert_same(tmp_path / "all", parts[0])
    assert merge(parts[2], parts)["added"] == ["class-2", "class-0"]  # in place
    assert_same(parts[2], original)


def test_copies_that_learned_in_parallel_count_their_common_past_once(taught, assert_same, original, tmp_path):
    one = taught(some(0, 1, 2))
    other = shutil.copytree(one, tmp_path / "other")
    taught(some(3), path=one), taught(some(4), path=other)
    assert merge(tmp_path / "all", one, other)["shared"] == 18
    assert_same(tmp_path / "all", original)
    for name, pair in [("larger first", (original, one)), ("smaller first", (one, original))]:
        assert merge(tmp_path / name, *pair)["images"] == 30
        assert_same(tmp_path / name, original)


def test_other_shared_images_are_asked_for_and_count_once(boostcl, taught, assert_same, original, tmp_path):
    words = "merge", tmp_path / "all", taught(some(0, 1, 2)), taught(some(1, count=3) + some(2, 3, 4))
    assert "shares 9 images" in boostcl(*words, status=2).err
    assert (
        "the rest of the images of class-2"
        in boostcl(*words, "--shared", written(tmp_path / "s", some(1)), status=2).err
    )
    assert json.loads(boostcl(*words, "--json", "--shared", written(tmp_path / "s", some(2, 3))).out)["shared"] == 9
    assert_same(tmp_path / "all", original)


def test_models_that_differ_are_refused_by_name(taught, original, backbone, tmp_path):
    other = synthetic.write_backbone(tmp_path / "other-weights", synthetic.backbone_tensors(seed=1))
    for overrides, message in [
        (synthetic.settings(other), "different backbones: .* and .*other-weights"),
        (synthetic.settings(backbone, seed=3), r"seed \(0 in the first, 3 in the second\)"),
    ]:
        with pytest.raises(UserError, match=message):
            merge(tmp_path / "out", original, taught(some(5), overrides=overrides))
    near = taught(some(0, first=9, name="Class-0"))
    with pytest.raises(UserError, match="--same"):
        merge(tmp_path / "out", original, near)
    assert merge(tmp_path / "out", original, near, same={"Class-0": "class-0"})["added"] == []


def test_a_workdir_can_forget_its_training_images(backbone, dataset, tmp_path):
    train("folder:lda", tmp_path, overrides=synthetic.settings(backbone, data__source=dataset, data__num_tasks=2))
    assert forget(tmp_path, list((dataset / "train" / "class-2").iterdir()), purge=True)["removed"] == ["class-2"]
    assert Store(tmp_path).latest().seen().total() == 5 * 13
    assert not (tmp_path / "analysis.npz").exists()


def test_a_run_merges_with_a_model_whenever_it_was_tested(backbone, dataset, taught, tmp_path):
    settings = synthetic.settings(backbone, data__source=dataset, data__num_tasks=2, test__every_task=False)
    train("folder:lda", tmp_path / "run", overrides=settings)
    other = taught(some(0, first=50, name="other"), overrides=synthetic.settings(backbone))
    assert merge(tmp_path / "all", tmp_path / "run", other)["added"] == ["other"]


def test_what_remains_of_a_forgotten_class_is_never_subtracted_from_another_model(taught, assert_same, tmp_path):
    forgetful, larger = taught(some(0, 1, 2)), taught(some(0, 1, 3))
    forget(forgetful, classes="class-2")
    merge(tmp_path / "two", forgetful, larger)
    assert_same(tmp_path / "two", larger)
    with pytest.raises(UserError, match="--shared"):
        merge(tmp_path / "three", larger, taught(some(0, 1, 4)), forgetful)
    assert [info(path)["remains"] for path in (forgetful, tmp_path / "two")] == [6, 0]


def test_the_same_images_under_two_names_are_never_joined_or_merged_unnoticed(
    taught, model, original, assert_same, tmp_path
):
    renamed = shutil.copytree(model, tmp_path / "renamed")
    rename(renamed, "class-4", "four")
    with pytest.raises(UserError, match="--same 'four=class-4'"):
        merge(tmp_path / "out", model, renamed)
    for same, message in [({"fuor": "class-4"}, "'fuor', which is no class"), ({"four": ""}, "blank")]:
        with pytest.raises(UserError, match=message):
            merge(tmp_path / "out", model, renamed, same=same)
    assert merge(model, model, renamed, same={"four": "class-4"})["shared"] == 30
    assert len(info(model)["history"]) == 2  # nothing was new
    taught(some(4, name="four"), path=model)
    with pytest.raises(UserError, match="6 images were learned as both"):
        rename(model, "four", "class-4", join=True)
    forget(model, written(tmp_path / "twice", some(4, name="four")))
    assert_same(model, original)


def test_plain_folders_are_forgotten_and_a_moved_backbone_stays_found(
    boostcl, taught, model, assert_same, tmp_path, monkeypatch
):
    folder = written(tmp_path / "photos", some(2, 3, 4))
    (folder / "class-2" / "unreadable.jpg").touch()
    monkeypatch.chdir(synthetic.write_backbone(tmp_path / "moved").parent)
    boostcl("forget", model, folder / "class-2", "--backbone=moved")
    monkeypatch.chdir(folder)
    boostcl("forget", model, "class-3", "class-4")
    assert_same(model, taught(some(0, 1)))
    assert "nope.jpg: No such file" in boostcl("forget", model, "nope.jpg", status=2).err


def test_images_are_forgotten_in_the_arithmetic_that_learned_them(taught, backbone, assert_same, monkeypatch):
    int8 = synthetic.settings(backbone, backbone__dtype="int8")
    model = taught(some(0, 1, 2), some(1, first=50, count=3), overrides=int8)
    forget(model, pixels(some(1, first=50, count=3)))
    assert_same(model, taught(some(0, 1, 2), overrides=int8))
    assert load(model, dtype="float32").predict(pixels(some(0, 1, 2, count=1))) == ["class-0", "class-1", "class-2"]
    monkeypatch.setattr(Encoder, "arithmetic", "int8-elsewhere")
    with pytest.raises(UserError, match=r"here it is int8-elsewhere.*--inexact"):
        forget(model, pixels(some(2)))
    assert forget(model, pixels(some(2)), inexact=True)["removed"] == ["class-2"]
