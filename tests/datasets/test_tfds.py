import io
import json
import shutil
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from PIL import Image
from tensorflow_datasets.proto.tf_example_generated_pb2 import Example

from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode

NAMES = ["ant", "bee", "cat"]
BENCHMARKS = [
    "cifar100",
    "cifar10",
    "mnist",
    "fashion_mnist",
    "svhn_cropped",
    "imagenet_r",
    "caltech_birds2011",
]


def framed(records):
    """TFRecord's framing, without checksums."""
    return b"".join(struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)


def palette_png(colour):
    image, buffer = Image.new("P", (4, 4)), io.BytesIO()
    image.putpalette(colour)
    image.save(buffer, "PNG")
    return io.BytesIO(buffer.getvalue())


class LocalSwatches(tfds.core.GeneratorBasedBuilder):
    """Five images of each label of a split, each of the colour (label, split's position, number)."""

    VERSION = tfds.core.Version("1.0.0")
    splits = (("train", (0, 1, 2)), ("test", (0, 1, 2)))

    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=NAMES)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(part, labels) for part, (name, labels) in enumerate(self.splits)}

    def _generate_examples(self, part, labels):
        for label in labels:
            for number in range(5):
                yield f"{label}/{number}", {"image": palette_png((label % 256, part, number)), "label": label}


class LocalRenditions(LocalSwatches):
    """Like ImageNet-R: one split, which uses only some of the labels."""

    splits = (("test", (0, 2)),)


class LocalContest(LocalSwatches):
    """The labels of the test split are secret."""

    splits = (("train", (0, 1)), ("validation", (0, 1)), ("test", (-1,)))


class LocalUnprepared(LocalSwatches):
    """Left for the code under test to prepare."""


@pytest.fixture(scope="module")
def array_records(tmp_path_factory):
    root = tmp_path_factory.mktemp("array_record")
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    for builder in (LocalSwatches, LocalRenditions, LocalContest):
        builder(data_dir=root, file_format="array_record").download_and_prepare(download_config=config)
    return root


@pytest.fixture(scope="module")
def tfrecords(array_records, tmp_path_factory):
    """The same datasets in TFRecord's framing, which TFDS writes only with TensorFlow."""
    root = shutil.copytree(array_records, tmp_path_factory.mktemp("tfrecord"), dirs_exist_ok=True)
    for shard in list(root.rglob("*.array_record-*")):
        source = ArrayRecordDataSource([str(shard)])
        records = [source[position] for position in range(len(source))]
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(framed(records))
        shard.unlink()
    for path in root.rglob("dataset_info.json"):
        path.write_text(json.dumps({**json.loads(path.read_text()), "fileFormat": "tfrecord"}))
    return root


@pytest.fixture(params=["array_records", "tfrecords"])
def data_dir(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def tensorflow(monkeypatch):
    """As much of TensorFlow as we call ourselves. The builders here need none of it."""
    stand_in = SimpleNamespace(config=SimpleNamespace(set_visible_devices=mock.Mock()))
    # Not in sys.modules, where TFDS would find it and ask for more.
    monkeypatch.setattr(
        "boostcl_jax.datasets.tfds.importlib", SimpleNamespace(import_module={"tensorflow": stand_in}.get)
    )
    monkeypatch.setattr("boostcl_jax.datasets.tfds._has_tensorflow", lambda: True)
    return stand_in


def load(name, data_dir):
    return load_benchmark(f"tfds:{name}", num_tasks=1, class_order_seed=None, data_dir=str(data_dir))


def colours(images):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda i: decode(images.images[i]).getpixel((0, 0)), range(len(images))))


@pytest.mark.parametrize("name", ["local_swatches", "local_swatches:1.*.*"])
def test_every_image_comes_back_with_its_label_and_colours(data_dir, name):
    benchmark = load(name, data_dir)
    assert benchmark.class_names == NAMES
    for part, images in enumerate([benchmark.tasks[0].train, benchmark.tasks[0].test]):
        assert sorted(colours(images)) == [(label, part, n) for label in range(3) for n in range(5)]
        assert [red for red, _, _ in colours(images)] == images.labels.tolist()


def test_a_lone_split_is_cut_80_20_and_its_labels_are_ranked(data_dir):
    benchmark = load("local_renditions", data_dir)
    (task,) = benchmark.tasks
    assert benchmark.class_names == ["ant", "cat"]
    assert (np.bincount(task.train.labels).tolist(), np.bincount(task.test.labels).tolist()) == (
        [4, 4],
        [1, 1],
    )
    assert [red for red, _, _ in colours(task.train)] == (2 * task.train.labels).tolist()
    assert not set(colours(task.train)) & set(colours(task.test))
    assert colours(task.test) == colours(load("local_renditions", data_dir).tasks[0].test)


def test_validation_stands_in_for_a_test_split_without_labels(data_dir):
    assert [green for _, green, _ in colours(load("local_contest", data_dir).tasks[0].test)] == [1] * 10


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda path: path.write_bytes(b""), lambda path: path.write_bytes(path.read_bytes()[:200])],
)
def test_a_damaged_shard_is_reported(data_dir, tmp_path, damage):
    shutil.copytree(data_dir / "local_swatches", tmp_path / "local_swatches")
    damage(next(tmp_path.rglob("*-train.*-00001-*")))
    with pytest.raises(UserError, match=r"train split .* is damaged"):
        load("local_swatches", tmp_path)


def test_a_dataset_is_prepared_where_tensorflow_is_installed(tmp_path, tensorflow, capsys):
    assert load("local_unprepared", tmp_path).class_names == NAMES
    assert not capsys.readouterr().out


def test_svhn_is_prepared_without_its_extra_split(tmp_path, tensorflow, monkeypatch):
    svhn, asked = tfds.builder_cls("svhn_cropped"), []

    def generate(builder, split_prefix, filepath):
        for row in range(4):
            yield row, {"image": palette_png((row, 0, 0)), "label": row % 2, "id": f"{split_prefix}{row}"}

    monkeypatch.setattr(svhn, "_generate_examples", generate)
    monkeypatch.setattr(tfds.download.DownloadManager, "download", lambda _, urls: asked.extend(urls.values()) or urls)
    assert len(load("svhn_cropped", tmp_path).tasks[0].train) == 4
    assert sorted(asked) == sorted(url for url in svhn.url_infos if "extra" not in url)


def test_a_damaged_description_is_reported(array_records, tmp_path):
    shutil.copytree(array_records / "local_swatches", tmp_path / "local_swatches")
    next(tmp_path.rglob("dataset_info.json")).write_text("{")
    with pytest.raises(UserError, match="description of tfds:local_swatches"):
        load("local_swatches", tmp_path)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmarks_own_description_is_understood(tmp_path, name):
    """TFDS's real features and label names, around records that the test writes."""
    builder = tfds.builder(name, data_dir=tmp_path, try_gcs=False, file_format="tfrecord")
    folder, labels = Path(builder.data_dir), [3, 7] * 5
    examples = [Example() for _ in labels]
    for example, label in zip(examples, labels, strict=True):
        example.features.feature["image"].bytes_list.value.append(palette_png((label, 0, 0)).read())
        example.features.feature["label"].int64_list.value.append(label)
    splits = ["test"] if name == "imagenet_r" else ["train", "test"]
    folder.mkdir(parents=True)
    for split in splits:
        records = framed(example.SerializeToString() for example in examples)
        (folder / f"{name}-{split}.tfrecord-00000-of-00001").write_bytes(records)
    infos = [tfds.core.SplitInfo(split, shard_lengths=[len(labels)], num_bytes=0) for split in splits]
    builder.info.set_splits(tfds.core.SplitDict(infos))
    builder.info.write_to_directory(folder)

    benchmark = load(name, tmp_path)
    test = benchmark.tasks[0].test
    assert benchmark.class_names == [builder.info.features["label"].int2str(label) for label in (3, 7)]
    assert [red for red, _, _ in colours(test)] == [(3, 7)[label] for label in test.labels]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_an_unprepared_benchmark_says_what_to_run(tmp_path, name):
    with pytest.raises(UserError, match=rf'pip install "\.\[tfds\]".*tfds build {name} --data_dir {tmp_path}'):
        load(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cifar1000", "no dataset named 'cifar1000'.*FOLDER/train"),
        ("", "no dataset"),
        ("notmnist", "Download"),
    ],
)
def test_a_dataset_that_tfds_lacks_says_what_to_download(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        load(name, tmp_path)


def test_tensorflow_is_kept_off_the_gpus_before_it_prepares_anything(tmp_path, monkeypatch, tensorflow):
    hidden_by_then, generate = [], LocalUnprepared._generate_examples

    def noting(*arguments):
        hidden_by_then.append(tensorflow.config.set_visible_devices.call_args)
        return generate(*arguments)

    monkeypatch.setattr(LocalUnprepared, "_generate_examples", noting)
    load("local_unprepared", tmp_path)
    assert hidden_by_then == [mock.call([], "GPU")] * 2


def test_a_tensorflow_that_the_caller_has_started_is_left_as_it_is(tmp_path, tensorflow):
    tensorflow.config.set_visible_devices.side_effect = RuntimeError("Visible devices cannot be modified")
    assert load("local_unprepared", tmp_path).class_names == NAMES


def test_of_hosts_that_start_together_one_prepares_and_all_read(tmp_path, monkeypatch, tensorflow):
    prepared, generate = [], LocalUnprepared._generate_examples

    def slowly(builder, part, labels):
        prepared.append(part)
        time.sleep(0.1)
        return generate(builder, part, labels)

    monkeypatch.setattr(LocalUnprepared, "_generate_examples", slowly)
    with ThreadPoolExecutor(3) as hosts:  # Each takes the lock through a descriptor of its own, as a process would.
        benchmarks = list(hosts.map(lambda _: load("local_unprepared", tmp_path / "new"), range(3)))
    assert prepared == [0, 1]
    assert [len(benchmark.tasks[0].train) for benchmark in benchmarks] == [15] * 3


def test_where_locks_do_not_reach_the_slower_host_takes_the_faster_ones_copy(tmp_path, monkeypatch, tensorflow):
    load("local_unprepared", tmp_path / "faster")
    generate = LocalUnprepared._generate_examples

    def overtaken(*arguments):
        shutil.copytree(tmp_path / "faster/local_unprepared", tmp_path / "local_unprepared", dirs_exist_ok=True)
        return generate(*arguments)

    monkeypatch.setattr(LocalUnprepared, "_generate_examples", overtaken)
    assert len(load("local_unprepared", tmp_path).tasks[0].train) == 15


def test_a_folder_that_cannot_be_made_is_named(tmp_path, tensorflow):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"could not prepare local_unprepared in .*file"):
        load("local_unprepared", tmp_path / "file")
