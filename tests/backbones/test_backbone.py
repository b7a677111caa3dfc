import math

import numpy as np
import pytest

from boostcl_jax import UserError, embed
from boostcl_jax.backbones.backbone import load_backbone
from tests import synthetic


def relative_error(ours, theirs):
    return (np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)).max()


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "key",
    [
        "facebook/dinov2-small@84",
        "facebook/dinov2-small@224",
        pytest.param("facebook/dinov2-base@224", marks=pytest.mark.slow),
        "google/vit-base-patch16-224-in21k@224",
    ],
)
def test_features_match_transformers(shared, key):
    reference, folder = np.load(shared("backbone-reference.npz")), shared("cifar100-small.tar.gz")
    name, size = key.split("@")
    assert relative_error(embed([folder / file for file in reference["files"]], name, int(size)), reference[key]) < 1e-3


@pytest.mark.real_weights
def test_the_supervised_preset_has_googles_epsilon():
    assert load_backbone("sup-21k", 224).vit.architecture.epsilon == 1e-6


def by_hand(tensors, pixels, prefix):
    """One image through the synthetic DINOv2 in float64, head by head, with prefixes in its first blocks."""

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].reshape(-1, x.shape[1]).T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    image = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    patches = np.array([image[:, i : i + 4, j : j + 4].ravel() for i in range(0, 16, 4) for j in range(0, 16, 4)])
    x = np.vstack([tensors["embeddings.cls_token"][0], dense("embeddings.patch_embeddings.projection", patches)])
    x = x + tensors["embeddings.position_embeddings"][0]
    for index in range(3):
        block = f"encoder.layer.{index}"
        q, k, v = (
            dense(f"{block}.attention.attention.{name}", norm(f"{block}.norm1", x))
            for name in ("query", "key", "value")
        )
        if index < len(prefix):
            k, v = np.vstack([prefix[index, 0], k]), np.vstack([prefix[index, 1], v])
        heads = []
        for part in (slice(0, 16), slice(16, 32)):
            weights = np.exp(q[:, part] @ k[:, part].T / 4)
            heads.append(weights / weights.sum(1, keepdims=True) @ v[:, part])
        x = x + tensors[f"{block}.layer_scale1.lambda1"] * dense(f"{block}.attention.output.dense", np.hstack(heads))
        hidden = dense(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        hidden = hidden * (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = x + tensors[f"{block}.layer_scale2.lambda1"] * dense(f"{block}.mlp.fc2", hidden)
    return norm("layernorm", x)[0]


@pytest.mark.parametrize("blocks", [0, 2, 3])
def test_each_image_attends_to_its_own_prefix(backbone, blocks):
    loaded, pixels = load_backbone(str(backbone), 16), np.stack([synthetic.image(label, 0) for label in range(3)])
    prefixes = np.random.default_rng(0).uniform(-1, 1, (3, blocks, 2, 5, 32)).astype(np.float32)
    expected = [by_hand(synthetic.backbone_tensors(), *pair) for pair in zip(pixels, prefixes, strict=True)]
    ours = loaded.vit.features(loaded.params, pixels, prefixes=list(prefixes.swapaxes(0, 1)))
    assert relative_error(ours, np.array(expected)) < 1e-5


@pytest.mark.parametrize(
    ("normalize", "mean", "deviation"),
    [
        ("unit", 0, 1),
        ("imagenet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ("cifar100", [0.5071, 0.4867, 0.4408], [0.2675, 0.2565, 0.2761]),
    ],
)
def test_another_normalisation_replaces_the_models_own(backbone, normalize, mean, deviation):
    pixels = synthetic.image(0, 0)
    equivalent = 255 * ((pixels / 255 - mean) / deviation * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406])
    expected = by_hand(synthetic.backbone_tensors(), equivalent, [])
    assert relative_error(embed([pixels], backbone, 16, normalize=normalize, dtype="float32"), expected) < 1e-5


def test_bfloat16_is_close_and_returns_float32(backbone):
    images = [synthetic.image(0, 0)]
    features = embed(images, backbone, 16, dtype="bfloat16")
    assert features.dtype == np.float32
    assert 1e-5 < relative_error(features, embed(images, backbone, 16)) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("encoder.layer.1.norm2.bias"), "lacks tensors .block_1/mlp_norm/bias"),
        (lambda t: t.pop("embeddings.position_embeddings"), "lacks tensors .positions"),
        (lambda t: t.update({"embeddings.prompts": np.zeros(4)}), "unknown tensors .embeddings.prompts"),
        (lambda t: t.update({"layernorm.bias": np.zeros(4)}), "misshapen tensors .norm/bias"),
        (lambda t: [t.pop(name) for name in list(t) if ".2." in name], "lacks tensors .block_2"),
    ],
)
def test_a_missing_or_spare_tensor_is_an_error(tmp_path, change, message):
    change(tensors := synthetic.backbone_tensors())
    with pytest.raises(UserError, match=message):
        load_backbone(str(synthetic.write_backbone(tmp_path, tensors)), 16)


def test_a_cut_file_is_an_error(tmp_path):
    file = synthetic.write_backbone(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_backbone(str(tmp_path), 16)
