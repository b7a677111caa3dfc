"""Small archives in the layouts of FGVC-Aircraft and Stanford Cars. An image's colour is (class, split, 0)."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from boostcl_jax.datasets import archives
from boostcl_jax.datasets.sources import load_benchmark
from boostcl_jax.errors import UserError
from boostcl_jax.images.decoding import decode

VARIANTS = ["F/A-18", "707-320", "Cessna 172", "F-16A/B"]  # neither list is sorted
CARS = ["Ram C/V Cargo Van Minivan 2012", "AM General Hummer SUV 2000", "smart fortwo Convertible 2012", "Audi S4"]
LABELS = [2, 0, 3, 1, 1, 0, 2, 3], [3, 1, 0, 2]  # of the training and the test images
ROOT = "fgvc-aircraft-2013b"
BOX = {"bbox_x1": 1, "bbox_y1": 1, "bbox_x2": 2, "bbox_y2": 2}


def picture(label, split):
    Image.new("RGB", (2, 2), (label, split, 0)).save(stream := io.BytesIO(), "PNG")  # lossless, whatever its name
    return stream.getvalue()


def pack(members):
    """`members` maps a path to a file's bytes, or to the target of a link."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def matlab(rows=(), names=()):
    variables = {"class_names": np.array([names], object)} if names else {}
    if rows:
        variables["annotations"] = np.array([[tuple(row.values()) for row in rows]], [(key, "O") for key in rows[0]])
    savemat(stream := io.BytesIO(), variables)
    return stream.getvalue()


def aircraft_members():
    members = {f"{ROOT}/README.md": b"", f"{ROOT}/data/variants.txt": "\n".join([*VARIANTS, ""]).encode()}
    for split, name in enumerate(["trainval", "test"]):
        rows = {f"0{split}{number:05}": label for number, label in enumerate(LABELS[split])}
        members |= {f"{ROOT}/data/images/{image}.jpg": picture(label, split) for image, label in rows.items()}
        listing = "".join(f"{image} {VARIANTS[label]}\n" for image, label in rows.items())
        members[f"{ROOT}/data/images_variant_{name}.txt"] = listing.encode()
    return members


def aircraft():
    return {f"{ROOT}.tar.gz": pack(aircraft_members())}


def cars_by_split():
    files, rows = {}, []
    for split, folder in enumerate(["cars_train", "cars_test"]):
        images = {f"{number:05}.jpg": label for number, label in enumerate(LABELS[split], 1)}
        files[f"{folder}.tgz"] = pack({f"{folder}/{name}": picture(label, split) for name, label in images.items()})
        rows.append([BOX | {"class": np.uint8(label + 1), "fname": name} for name, label in images.items()])
    devkit = {"devkit/cars_meta.mat": matlab(names=CARS), "devkit/cars_train_annos.mat": matlab(rows[0])}
    return files | {"car_devkit.tgz": pack(devkit), "cars_test_annos_withlabels.mat": matlab(rows[1])}


def cars_in_one_folder():
    images, rows = {}, []
    for label, split in sorted((label, part) for part in (0, 1) for label in LABELS[part]):
        path = f"car_ims/{len(images) + 1:06}.jpg"
        images[path] = picture(label, split)
        rows.append({"relative_im_path": path, **BOX, "class": np.uint8(label + 1), "test": np.uint8(split)})
    return {"car_ims.tgz": pack(images), "cars_annos.mat": matlab(rows, CARS)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def load(source, data_dir=None):
    return load_benchmark(source, num_tasks=2, class_order_seed=None, data_dir=data_dir and str(data_dir))


def assert_complete(benchmark, names):
    assert benchmark.class_names == names
    for number, task in enumerate(benchmark.tasks):
        for split, images in enumerate([task.train, task.test]):
            assert sorted(images.labels) == sorted(label for label in LABELS[split] if label // 2 == number)
            colours = [decode(image).getpixel((0, 0)) for image in images.images]
            assert colours == [(label, split, 0) for label in images.labels]


def contents(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


every_form = pytest.mark.parametrize(
    ("source", "files", "names"),
    [("aircraft", aircraft, VARIANTS), ("cars196", cars_by_split, CARS), ("cars196", cars_in_one_folder, CARS)],
)


@every_form
def test_archives_are_read_packed_and_then_unpacked(here, source, files, names):
    write(here, files())
    assert_complete(load(source), names)
    for archive in here.glob("*gz"):
        archive.unlink()
    assert_complete(load(source), names)


@every_form
@pytest.mark.parametrize(
    ("suffix", "inside"), [("", ""), ("", "{source}"), (":sets", "sets"), (":{data}/a, b", "a, b")]
)
def test_archives_are_found_in_the_data_folder_or_by_path(tmp_path, source, files, names, suffix, inside):
    data = tmp_path / "data"
    write(data / inside.format(source=source), files())
    assert_complete(load(source + suffix.format(data=data), data), names)


@pytest.mark.parametrize("path", [f"{ROOT}.tar.gz", ROOT, f"{ROOT}/data"])
def test_a_path_may_name_the_archive_or_what_it_unpacks_to(tmp_path, path):
    write(tmp_path, aircraft() if path.endswith("gz") else aircraft_members())
    assert_complete(load(f"aircraft:{tmp_path / path}"), VARIANTS)


def test_the_cars_test_labels_may_lie_in_the_devkit(here):
    write(here, cars_by_split())
    load("cars196")
    (here / "cars_test_annos_withlabels.mat").rename(here / "devkit" / "cars_test_annos_withlabels.mat")
    assert_complete(load("cars196"), CARS)


def test_they_join_other_sources_under_their_own_names(here):
    write(here / "sets", aircraft() | cars_in_one_folder())
    names = load("aircraft:sets, cars196:sets").class_names
    assert names == [f"aircraft/{name}" for name in VARIANTS] + [f"cars196/{name}" for name in CARS]


def test_readers_that_start_together_unpack_once(here, monkeypatch):
    write(here, aircraft())
    calls, unpack = [], archives._unpack
    monkeypatch.setattr(archives, "_unpack", lambda *paths: calls.append(unpack(*paths)))
    with ThreadPoolExecutor(4) as pool:
        for benchmark in pool.map(load, ["aircraft"] * 4):
            assert_complete(benchmark, VARIANTS)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (lambda: pack(aircraft_members())[:-200], "damaged"),
        (lambda: pack(aircraft_members())[:-8] + bytes(8), "damaged"),  # a wrong checksum
        (lambda: b"<html>Not found</html>", "damaged"),
        (lambda: pack({"other/file": b""}), "does not hold the folder"),
        (lambda: pack(aircraft_members() | {"../escaped": b""}), "not safe"),
        (lambda: pack(aircraft_members() | {f"{ROOT}/link": ".."}), "not safe"),
    ],
)
def test_a_bad_archive_leaves_nothing_behind(here, archive, message):
    write(here, {f"{ROOT}.tar.gz": archive()})
    with pytest.raises(UserError, match=message):
        load("aircraft")
    assert contents(here) == [f"{ROOT}.tar.gz"]


@pytest.mark.parametrize(("source", "download"), [("aircraft", f"{ROOT}.tar.gz"), ("cars196", "car_devkit.tgz")])
def test_an_absent_dataset_says_what_to_download_and_where_to_put_it(tmp_path, source, download):
    with pytest.raises(UserError, match=f"Download .*{download}.* in {tmp_path / 'data'}, packed"):
        load(source, tmp_path / "data")


def test_a_missing_part_of_cars_is_named_before_anything_is_unpacked(here):
    files = cars_by_split()
    del files["cars_test_annos_withlabels.mat"]
    write(here, files)
    with pytest.raises(UserError, match=r"here lacks cars_test_annos_withlabels\.mat\. "):
        load("cars196")
    assert contents(here) == sorted(files)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (lambda: matlab([BOX | {"fname": "00001.jpg"}]), "Cannot read 'class'"),  # the devkit's unlabelled list
        (lambda: b"<html>", "Cannot read"),
        (lambda: matlab([{"class": np.uint8(0), "fname": "00001.jpg"}]), r"outside 1\.\.4"),
        (lambda: matlab([{"class": 1, "fname": "09999.jpg"}]), "missing, such as .*09999"),
    ],
)
def test_wrong_cars_labels_are_refused(here, labels, message):
    write(here, cars_by_split() | {"cars_test_annos_withlabels.mat": labels()})
    with pytest.raises(UserError, match=message):
        load("cars196")


@pytest.mark.parametrize(
    ("listing", "message"),
    [(b"0100000 Concorde\n", "no known variant"), (b"0999999 F/A-18\n", "missing, such as"), (b"\xff", "Cannot read")],
)
def test_wrong_aircraft_labels_are_refused(here, listing, message):
    write(here, aircraft_members() | {f"{ROOT}/data/images_variant_test.txt": listing})
    with pytest.raises(UserError, match=message):
        load("aircraft")
