"""A tiny backbone and tiny images, the same on every machine."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import UInt8
from PIL import Image

SIZE = 16

Tensors = dict[str, np.ndarray]


def backbone_tensors(seed: int = 0, dim: int = 32, depth: int = 3, patch: int = 4, grid: int = 4) -> Tensors:
    """Returns random weights in the layout of Hugging Face's DINOv2."""
    rng = np.random.RandomState(seed)

    def normal(*shape: int, scale: float = 0.02, around: float = 0.0) -> np.ndarray:
        return (around + scale * rng.standard_normal(shape)).round(4).astype(np.float32)

    def dense(name: str, rows: int, columns: int) -> Tensors:
        return {f"{name}.weight": normal(rows, columns, scale=columns**-0.5), f"{name}.bias": normal(rows)}

    def norm(name: str) -> Tensors:
        return {f"{name}.weight": normal(dim, around=1), f"{name}.bias": normal(dim)}

    tensors = {
        "embeddings.cls_token": normal(1, 1, dim),
        "embeddings.mask_token": normal(1, dim),
        "embeddings.position_embeddings": normal(1, 1 + grid**2, dim, scale=0.3),
        "embeddings.patch_embeddings.projection.weight": normal(dim, 3, patch, patch, scale=0.15),
        "embeddings.patch_embeddings.projection.bias": normal(dim),
        **norm("layernorm"),
    }
    for index in range(depth):
        block = f"encoder.layer.{index}"
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            tensors |= dense(f"{block}.attention.{name}", dim, dim)
        tensors |= dense(f"{block}.mlp.fc1", 2 * dim, dim) | dense(f"{block}.mlp.fc2", dim, 2 * dim)
        tensors |= norm(f"{block}.norm1") | norm(f"{block}.norm2")
        tensors |= {f"{block}.layer_scale{number}.lambda1": normal(dim, scale=0.1, around=0.7) for number in (1, 2)}
    return tensors


def write_backbone(folder: Path, tensors: Tensors | None = None, depth: int = 3) -> Path:
    """Writes a folder that `backbone.name` takes, and returns it."""
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(backbone_tensors() if tensors is None else tensors, folder / "model.safetensors")
    config = {"model_type": "dinov2", "num_attention_heads": 2, "num_hidden_layers": depth, "layer_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def image(label: int, number: int, noise: float = 30) -> UInt8[np.ndarray, "side side 3"]:
    """Returns an image of a class. Each class is a colour with a texture of its own."""
    look = np.random.RandomState([1, label])
    pattern = look.uniform(40, 215, 3) + np.tile(look.uniform(-40, 40, (4, 4, 3)), (4, 4, 1))
    grain = np.random.RandomState([2, label, number]).normal(0, noise, (SIZE, SIZE, 3))
    return (pattern + grain).clip(0, 255).astype(np.uint8)


def write_classes(
    folder: Path, classes: Mapping[str, int] | Iterable[int], count: int, first: int = 0, noise: float = 30
) -> Path:
    """Writes a class folder. `classes` maps names to labels, or lists labels to be named class-LABEL."""
    names = classes if isinstance(classes, Mapping) else {f"class-{label}": label for label in classes}
    for name, label in names.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            Image.fromarray(image(label, number, noise)).save(folder / name / f"{number:04}.png")
    return folder


def write_benchmark(folder: Path, classes: int = 6, train: int = 13, test: int = 7, noise: float = 30) -> Path:
    """Writes a folder that `data.source` takes, with this many images a class, and returns it."""
    write_classes(folder / "train", range(classes), train, noise=noise)
    write_classes(folder / "test", range(classes), test, first=1000, noise=noise)
    return folder


def tiny_settings(backbone: Path) -> dict[str, Any]:
    """Returns config overrides under which a method learns these images in a second or two.

    They are in float32, so that a test gets the same results on any machine, and train on whole images.
    """
    sizes = {"backbone.image_size": SIZE, "head.width": 96, "train.epochs": 2, "train.batch_size": 10}
    return {"backbone.name": str(backbone), "backbone.dtype": "float32", "train.patch_dropout": 0.0, **sizes}
