"""`suggest`, the feature cache, the lists to review, `learn --relabel`, `info --files` and `compare`."""

import csv
import io
import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from boostcl_jax import (
    UserError,
    compare,
    evaluate,
    export,
    forget,
    info,
    learn,
    load,
    merge,
    rename,
    rollback,
    suggest,
)
from boostcl_jax.cli.main import main
from boostcl_jax.features.encoder import PreparedEncoder
from boostcl_jax.images import loader
from boostcl_jax.runtime import process
from boostcl_jax.storage import feature_cache
from boostcl_jax.storage.store import Store
from boostcl_jax.workflows import compare as comparing
from tests import synthetic


@pytest.fixture(autouse=True)
def empty_cache():
    feature_cache.clear()


@pytest.fixture
def settings(backbone):
    return synthetic.settings(backbone)


@pytest.fixture
def pile(tmp_path):
    return synthetic.write_classes(tmp_path / "pile", range(4), 8, noise=60)


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def work(monkeypatch):
    """Counts the images that are decoded, and those that go through a backbone."""
    counts, decode, encode = {"decoded": 0, "encoded": 0}, loader.decode, PreparedEncoder.__call__

    def count_decoding(*arguments):
        counts["decoded"] += 1
        return decode(*arguments)

    def count_encoding(self, images, rows, *rest):
        counts["encoded"] += len(rows)
        return encode(self, images, rows, *rest)

    monkeypatch.setattr(loader, "decode", count_decoding)
    monkeypatch.setattr(PreparedEncoder, "__call__", count_encoding)
    return counts


def files(folder, pattern="*/*"):
    return sorted(folder.glob(pattern))


def true_labels(paths):
    return [Path(path).parent.name for path in paths]


def teach(model, paths, settings, labels=None, **options):
    return learn(model, paths, labels or true_labels(paths), overrides=settings, **options)


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_with_no_model_the_pile_is_covered_and_nothing_is_created(boostcl, model, pile, settings):
    rows = read_csv(boostcl("suggest", model, pile, "--count", 4, *synthetic.flags(settings)).out)
    assert sorted(true_labels(row["path"] for row in rows)) == [f"class-{n}" for n in range(4)]
    assert {(row["label"], row["confidence"]) for row in rows} == {("", "")}
    assert not model.exists()


@pytest.mark.parametrize("method", ["lda", "one-pass"])
def test_guesses_are_the_models_and_learned_images_are_left_out(boostcl, model, pile, settings, method):
    learned = files(pile, "class-[012]/000[0-4].png")
    teach(model, learned, settings, method=method)
    result = json.loads(boostcl("suggest", model, pile, "--count", 6, "--json").out)
    paths = [row["path"] for row in result["images"]]
    assert result["unlearned"] == 32 - 15 and not set(map(Path, paths)) & set(learned)
    assert true_labels(paths)[0] == "class-3"
    assert [row["label"] for row in result["images"]] == load(model).predict(paths)
    confidences = [row["confidence"] for row in result["images"]]
    np.testing.assert_allclose(confidences, load(model).predict_proba(paths).max(axis=1), atol=1e-3)


def test_the_command_asks_for_one_blas_thread(model, monkeypatch):
    monkeypatch.setattr(process, "configure", lambda cached: None)
    monkeypatch.setattr(os, "environ", {})
    main(["suggest", str(model), "absent", "--out", "page.txt"], configure=True)
    assert os.environ["OPENBLAS_NUM_THREADS"] == "1"


def test_images_in_memory_have_an_index_and_copies_come_once(model, settings, tmp_path):
    images = [synthetic.image(label, 0) for label in (0, 0, 0, 1, 1)]
    rows = suggest(model, images, overrides=settings)["images"]
    assert sorted((row["index"] > 2, row["path"]) for row in rows) == [(False, None), (True, None)]
    with pytest.raises(UserError, match="in memory"):
        suggest(model, images, overrides=settings, out=tmp_path / "page.html")


def test_a_pile_that_is_all_learned_gives_nothing(model, pile, settings):
    teach(model, files(pile), settings)
    assert suggest(model, pile) == {"unlearned": 0, "images": []}


def test_unreadable_files_are_passed_over_in_every_round(boostcl, model, pile, settings):
    (pile / "broken.png").write_text("no image")
    for _ in range(2):
        result = boostcl("suggest", model, pile, "--json", *synthetic.flags(settings))
        assert json.loads(result.out)["unlearned"] == 32 and "broken.png" in result.err
    assert "no image" in boostcl("suggest", model, pile / "broken.png", *synthetic.flags(settings), status=2).err


@pytest.mark.parametrize("out", ["page.txt", "absent/page.html"])
def test_a_file_that_cannot_be_written_is_refused_before_any_work(boostcl, model, pile, tmp_path, work, out):
    assert "--out" in boostcl("suggest", model, pile, "--out", tmp_path / out, status=2).err
    assert "--suspects" in boostcl("learn", model, pile, "--suspects", tmp_path / out, status=2).err
    assert work == {"decoded": 0, "encoded": 0}


def test_a_folder_that_cannot_be_written_is_refused_before_learning(model, pile, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(UserError, match="Cannot write"):
        learn(model, pile, suspects=tmp_path / "page.html")


def test_the_table_that_is_read_is_never_overwritten(boostcl, model, pile, settings, tmp_path):
    teach(model, files(pile, "class-[01]/*"), settings)
    table, text = tmp_path / "labels.csv", f"path,label\n{files(pile)[-1]},class-0\n"
    table.write_text(text)
    for command, flag in [("evaluate", "--errors"), ("suggest", "--out"), ("learn", "--suspects")]:
        assert "overwrite" in boostcl(command, model, table, flag, table, status=2).err
    assert table.read_text() == text


def test_a_path_that_leads_out_of_a_link_stays_right(model, pile, settings, tmp_path):
    (tmp_path / "link").symlink_to(pile / "class-0")
    paths = [tmp_path / "link/../class-1/0000.png"]
    suggest(model, paths, overrides=settings, out=tmp_path / "page.html")
    teach(model, paths, settings)
    assert paths[0].samefile(info(model, files=True)["files"][0]["path"])


def test_the_suggested_table_is_one_that_learn_reads(model, pile, settings, tmp_path, monkeypatch):
    teach(model, files(pile, "*/000[0-3].png"), settings)
    monkeypatch.chdir(pile)
    suggest(model, ".", count=3, out=tmp_path / "next.csv")
    monkeypatch.chdir(model)
    assert learn(model, tmp_path / "next.csv")["images"] == 3


def test_features_are_computed_once_and_learn_reuses_them(model, pile, settings, tmp_path, work, assert_same):
    teach(tmp_path / "uncached", files(pile, "class-[01]/*"), settings)
    assert not feature_cache.folder().exists()
    suggest(model, [pile / "class-1", pile / "class-2"], overrides=settings)
    work.update(encoded=0)
    teach(model, files(pile, "class-[01]/*"), settings)
    assert work["encoded"] == 8
    work.update(decoded=0, encoded=0)
    suggest(model, [pile / "class-1", pile / "class-2"])
    assert work == {"decoded": 0, "encoded": 0}
    suggest(model, shutil.copytree(pile / "class-2", tmp_path / "moved"))
    assert work == {"decoded": 8, "encoded": 0}
    assert_same(model, tmp_path / "uncached")


def test_a_changed_file_or_setting_is_not_taken_from_the_cache(model, pile, settings, tmp_path, work):
    file = pile / "one.bmp"
    Image.fromarray(synthetic.image(7, 0)).save(file)
    suggest(model, pile, overrides=settings)
    before = file.stat()
    Image.fromarray(synthetic.image(8, 0)).save(file)  # of the same size
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    other = synthetic.write_backbone(tmp_path / "other", synthetic.backbone_tensors(seed=1))
    for changes, expected in [({}, 1), ({"data.crop": 0.8}, 33), ({"backbone.name": str(other)}, 33)]:
        work.update(encoded=0)
        suggest(model, pile, overrides=settings | changes)
        assert work["encoded"] == expected


def test_the_cache_keeps_to_its_limit_and_a_purge_clears_it(model, pile, settings, monkeypatch):
    monkeypatch.setattr(feature_cache, "SIZE_LIMIT", 2**18)
    with feature_cache.FeatureCache("any") as cache:
        for n in range(200):
            cache.put_features({bytes([n]): np.full(2688, n, np.float32)}, 1.0)
        assert 5 < len(cache.get_features(bytes([n]) for n in range(200))) < 25
    teach(model, files(pile), settings)
    forget(model, purge=True)
    assert not feature_cache.folder().exists()


def test_a_damaged_cache_does_not_stop_learning(model, pile, settings):
    feature_cache.folder().mkdir(parents=True)
    (feature_cache.folder() / "cache.db").write_text("damaged" * 100)
    assert teach(model, files(pile), settings)["images"] == 32
    with pytest.raises(UserError, match="Delete that folder"):
        suggest(model, pile)


def test_a_cache_that_fills_its_disk_gets_a_clear_error(model, pile, settings, monkeypatch):
    put = feature_cache.FeatureCache.put

    def put_without_room(cache, *entries):
        cache._entries._sql("PRAGMA max_page_count = 1")
        put(cache, *entries)

    monkeypatch.setattr(feature_cache.FeatureCache, "put", put_without_room)
    with pytest.raises(UserError, match="disk is full"):
        suggest(model, pile, overrides=settings)


def test_a_purge_that_is_refused_changes_nothing(model, pile, settings, monkeypatch):
    teach(model, files(pile), settings)
    suggest(model, pile)
    with pytest.raises(UserError, match="typo"):
        forget(model, classes=["typo"], purge=True)
    assert feature_cache.folder().exists()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Cannot delete"):
        patch.setattr(feature_cache, "folder", lambda: files(pile)[0])  # which is no folder
        forget(model, classes=["class-0"], purge=True)
    assert len(info(model)["classes"]) == 4
    forget(model, classes=["class-0"], purge=True)
    assert not feature_cache.folder().exists()


def test_errors_and_suspects_are_listed_with_both_classes(boostcl, model, pile, settings, tmp_path):
    wrong = (pile / "class-0/0000.png").rename(pile / "class-1/stray.png")
    boostcl("learn", model, pile, "--suspects", tmp_path / "suspects.csv", *synthetic.flags(settings))
    forget(model, [wrong])
    boostcl("evaluate", model, pile, "--errors", tmp_path / "errors.csv")
    for name in ("suspects.csv", "errors.csv"):
        assert read_csv((tmp_path / name).read_text()) == [{"path": str(wrong), "label": "class-1", "guess": "class-0"}]
    evaluate(model, pile, errors=tmp_path / "errors.html")
    assert (tmp_path / "errors.html").read_text().count("data:image/jpeg") == 1


@pytest.mark.parametrize(
    "mistakes",
    [{0: "class-1"}, {0: "typo"}, dict.fromkeys(range(8), "typo"), dict.fromkeys(range(32), "typo")],
    ids=["another class", "a class that goes", "the first class", "every image"],
)
def test_relabelling_gives_the_model_that_never_erred_in_one_step(
    model, pile, settings, tmp_path, assert_same, mistakes
):
    paths = files(pile)
    teach(model, paths, settings, [mistakes.get(row, name) for row, name in enumerate(true_labels(paths))])
    shutil.copytree(model, tmp_path / "before")
    result = teach(model, paths[: max(8, len(mistakes))], settings, relabel=True, check=pile)
    assert result["relabelled"] == result["images"] == len(mistakes)
    assert result["check"]["accuracy"] == 100
    teach(tmp_path / "right", paths, settings)
    assert_same(model, tmp_path / "right")
    rollback(model)
    assert_same(model, tmp_path / "before")


def test_relabelling_settles_an_image_under_two_classes(boostcl, model, pile, settings, tmp_path, assert_same):
    teach(model, files(pile), settings)
    shutil.copytree(model, tmp_path / "right")
    teach(model, files(pile)[:1], settings, ["class-2"])
    assert "Moved 1 image" in boostcl("learn", model, pile, "--relabel").out
    assert_same(model, tmp_path / "right")


def test_relabelling_with_no_label_changed_says_so(model, pile, settings):
    teach(model, files(pile), settings)
    with pytest.raises(UserError, match=r"No label differs from the one it learned\.$"):
        teach(model, files(pile), settings, relabel=True)


def test_relabelling_needs_a_method_that_can_forget(model, pile, settings):
    teach(model, files(pile), settings, method="ncm")
    with pytest.raises(UserError, match="cannot forget"):
        teach(model, files(pile)[:1], settings, ["class-2"], relabel=True)


def test_the_listed_files_follow_corrections_and_rebuild_the_model(
    boostcl, model, pile, settings, tmp_path, assert_same
):
    teach(model, files(pile, "class-[01]/*"), settings)
    teach(tmp_path / "other", files(pile, "class-[23]/*"), settings)
    merge(model, model, tmp_path / "other")
    rename(model, "class-2", "=two")
    forget(model, files(pile)[:3])
    (tmp_path / "files.csv").write_text(boostcl("info", model, "--files").out)
    assert len(read_csv((tmp_path / "files.csv").read_text())) == 29
    learn(tmp_path / "rebuilt", tmp_path / "files.csv", overrides=settings)
    assert_same(model, tmp_path / "rebuilt")


def test_no_export_holds_a_path_and_a_purge_leaves_none_of_a_forgotten_image(model, pile, settings, tmp_path):
    teach(model, files(pile), settings)
    export(model, tmp_path / "export")
    assert b"0003.png" not in stored_bytes(tmp_path / "export")
    with pytest.raises(UserError, match="export"):
        info(tmp_path / "export", files=True)
    forget(model, classes=["class-1"])
    assert b"class-1/0003.png" in stored_bytes(model)
    forget(model, purge=True)
    assert b"class-1/0003.png" not in stored_bytes(model) and b"class-2/0003.png" in stored_bytes(model)


def test_no_hash_of_a_lone_image_outlives_a_purge(model, pile, settings):
    teach(model, files(pile)[1:], settings)
    teach(model, files(pile)[:1], settings)
    forget(model, files(pile)[:1], purge=True)
    assert not any(lesson.fingerprint for lesson in Store(model).record().lessons)


def test_copies_in_two_classes_keep_their_own_paths(model, pile, settings):
    copy = shutil.copy(pile / "class-0/0000.png", pile / "class-1/copy.png")
    teach(model, files(pile), settings)
    rename(model, "class-1", "one")
    listed = {row["path"]: row["label"] for row in info(model, files=True)["files"]}
    assert (listed[str(pile / "class-0/0000.png")], listed[str(copy)]) == ("class-0", "one")
    forget(model, [copy], ["one"], purge=True)
    assert b"copy.png" not in stored_bytes(model)


@pytest.mark.parametrize("method", ["lda", "ncm"])
def test_the_images_of_a_run_are_counted_once(boostcl, model, settings, tmp_path, method):
    source = synthetic.write_benchmark(tmp_path / "data", classes=4, train=5, test=2)
    flags = synthetic.flags(settings | {"data.source": source, "data.num_tasks": 2})
    boostcl("train", "--config", f"folder:{method}", "--workdir", model, *flags)
    assert info(model, files=True) == {"files": [], "unlisted": 20}


def test_images_without_a_file_are_counted(boostcl, model, pile, settings):
    learn(model, [files(pile)[0], synthetic.image(5, 0)], ["a", "b"], overrides=settings)
    assert info(model, files=True)["unlisted"] == 1
    assert "1 image" in boostcl("info", model, "--files").err


def test_compare_recommends_a_command_that_works(boostcl, backbone, pile, settings, tmp_path, monkeypatch):
    blind = {
        name: np.zeros_like(one) if "projection" in name else one for name, one in synthetic.backbone_tensors().items()
    }
    blind = synthetic.write_backbone(tmp_path / "blind", blind)
    flags = synthetic.flags({key: value for key, value in settings.items() if key != "backbone.name"})
    said = boostcl("compare", pile, "--methods", "lda", "--backbones", backbone, blind, *flags, "--json")
    result = json.loads(said.out)
    assert (result["learned"], result["held_back"]) == (24, 8) and "will take" in said.err
    assert [(row["accuracy"], row["clearly_worse"]) for row in result["rows"]] == [(100, False), (25, True)]
    assert result["rows"][1]["standard_error"] == pytest.approx(16, abs=1)
    monkeypatch.chdir(tmp_path)
    boostcl(*shlex.split(result["command"])[1:])
    assert info("my-model")["backbone"]["name"] == str(backbone)
    assert result["recommended"]["megabytes"] == pytest.approx(sum(Store("my-model").sizes().values()) / 1e6, abs=0.02)


def test_compare_prefers_the_quicker_of_equals(boostcl, pile, settings):
    said = boostcl("compare", pile, "--methods", "one-pass", "lda", *synthetic.flags(settings)).out
    assert said.count("100.0% ±") == 2 and "--method lda" in said


@pytest.mark.parametrize(("flag", "classes"), [("--distinct", 3), ("--same=Rose=rose", 2)])
def test_compare_takes_the_flags_that_it_advises(boostcl, settings, tmp_path, monkeypatch, flag, classes):
    monkeypatch.chdir(tmp_path)
    synthetic.write_classes(tmp_path / "pile", {"Rose": 0, "rose": 1, "tulip": 2}, 4, noise=60)
    said = boostcl("compare", "pile", "--methods", "lda", flag, "--json", *synthetic.flags(settings))
    boostcl(*shlex.split(json.loads(said.out)["command"])[1:])
    assert len(info("my-model")["classes"]) == classes


def test_compare_keeps_near_copies_on_one_side(settings, monkeypatch):
    originals = [synthetic.image(label, number, noise=90) for label in range(2) for number in range(8)]
    images = [np.maximum(image, least) for image in originals for least in (0, 1, 2)]
    held, try_model = [], comparing._try_model
    monkeypatch.setattr(comparing, "_try_model", lambda *given: held.append(given[3]) or try_model(*given))
    compare(images, np.arange(48) // 24, methods=["lda"], overrides=settings)
    assert sorted(held[0].reshape(16, 3).sum(axis=1)) == [0] * 12 + [3] * 4


@pytest.mark.parametrize(("labels", "cause"), [("aa", "only the class"), ("ab", "only one image")])
def test_compare_refuses_too_few_images(settings, labels, cause):
    with pytest.raises(UserError, match=cause):
        compare([synthetic.image(0, 0), synthetic.image(1, 0)], list(labels), overrides=settings)
