"""The datasets that a shipped config names and TFDS cannot fetch: where people keep them, and how to get them."""

import re
from pathlib import Path

PUBLISHED_SPLITS = {"tfds:imagenet_r": "imagenet-r"}
"""For a source that we split ourselves, the folder in which users of LAMDA-PILOT and RanPAC have theirs."""

OTHER_PLACES = {"vtab": "vtab-cil/vtab", "notmnist": "notMNIST"}
"""A source's second place: where LAMDA-PILOT keeps it, or the folder that its archive unpacks to."""

_PILOT = (
    "Get the archive that the README of https://github.com/sun-hailong/LAMDA-PILOT links to, and unpack it so that "
    "{folder} holds {splits}. If you have it already, set data.data_dir to the folder above it, which LAMDA-PILOT and "
    "RanPAC call data."
)
_SMALL = "Unpack {name}.tar.gz in {parent}. Without that archive, download "
_SPLITS = "train/CLASS/IMAGE and test/CLASS/IMAGE"
_ADVICE = {
    **dict.fromkeys(("cub", "imagenet-a", "imagenet-r", "objectnet", "omnibenchmark", "vtab"), _PILOT),
    "cifar100-small": (
        _SMALL + "CIFAR-100 from https://www.cs.toronto.edu/~kriz/cifar.html and save 100 training and 40 test images "
        "a class in {folder}, as {splits}."
    ),
    "flowers102-small": (
        _SMALL + "Oxford Flowers 102 from https://www.robots.ox.ac.uk/~vgg/data/flowers/102/ and save 12 training and "
        "8 test images a class in {folder}, as {splits}."
    ),
    "four-datasets-small": (
        _SMALL + "CIFAR-10, MNIST, notMNIST and Fashion-MNIST, and save 100 training and 40 test images a class in "
        "the subfolders cifar10, mnist, notmnist and fashion-mnist of {folder}, each as {splits}."
    ),
    "pacs-small": (
        _SMALL + "PACS, and save 40 training and 20 test images a class in a subfolder of {folder} for each domain, "
        "such as sketch, as {splits}."
    ),
    "notmnist": (
        "notMNIST is not in TFDS. Download its zip file from "
        "https://github.com/facebookresearch/Adversarial-Continual-Learning, put its Train and Test folders "
        "in {folder} (as {splits}, in any case), and use the source notmnist."
    ),
}


def comes_with_empty_files(folder: Path) -> bool:
    """Says whether the folder is named as notMNIST, whose every distribution has a few image files of no bytes."""
    return bool(re.search("not[-_]?mnist", folder.absolute().name, re.IGNORECASE))


def explain_download(source: str, data_dir: str | None) -> str | None:
    """Says what to download and where to put it, if a part of the path `source` is a known dataset."""
    parts = Path(source).parts
    for depth, part in enumerate(parts):
        name = part.lower().replace("not_mnist", "notmnist")
        if name in _ADVICE:
            parent = Path(data_dir or ".", *parts[:depth]).expanduser().absolute()
            return _ADVICE[name].format(name=name, parent=parent, folder=parent / name, splits=_SPLITS)
    return None
