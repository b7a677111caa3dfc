"""Checkpoints as people have them give their makers' features, or are refused with the true reason."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from boostcl_jax import UserError
from boostcl_jax.backbones import files, pickles, wrappers
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.backbones.configs import IMAGENET, SYMMETRIC
from tests import synthetic
from tests.backbones import peers
from tests.backbones.layouts import EXTRA, decoys, timm_layout, tiny, under, write_checkpoint, write_json, write_timm
from tests.backbones.peers import PIXELS

TRAINING = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}


def loaded(path, size=16):
    """All that decides the features."""
    backbone = load_backbone(str(path), size)
    return backbone.sha256, backbone.description


def saved(folder, kind="ViTModel", **settings):
    peers.random_model(kind, **settings).save_pretrained(folder)
    return folder


def saved_tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.mark.parametrize(
    "settings",
    [
        {"do_normalize": False},
        {"do_rescale": False},
        {"do_rescale": False, "do_normalize": False},
        {"rescale_factor": 1 / 127.5, "image_mean": [1, 1, 1], "image_std": [1, 2, 3]},
        {"image_mean": 0.3, "image_std": 0.2},
        {"do_normalize": None},
        {"image_mean": None, "image_std": None, "do_normalize": False},
        {"image_processor_type": "BitImageProcessor", "do_center_crop": False},
        {"image_processor_type": "CLIPImageProcessor", "do_center_crop": False, "image_std": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("nested", [False, True])
def test_pixels_are_normalised_as_the_preprocessor_does_it(tmp_path, settings, nested):
    settings = {"image_processor_type": "ViTImageProcessor", "do_resize": False} | settings
    synthetic.write_backbone(tmp_path)
    write_json(tmp_path / "preprocessor_config.json", **({"image_mean": 0.9} if nested else settings))
    if nested:
        write_json(tmp_path / "processor_config.json", image_processor=settings)
    processor = getattr(peers.transformers(), settings["image_processor_type"] + "Pil").from_pretrained(tmp_path)
    ours = peers.normalised(PIXELS, files.read(str(tmp_path)).normalisation)
    np.testing.assert_allclose(ours, processor(list(PIXELS)).pixel_values, rtol=1e-5, atol=1e-5)


def test_a_null_mean_is_the_preprocessors_default(tmp_path):
    """As in Transformers 4. Version 5 fails on it."""
    write_json(saved(tmp_path) / "preprocessor_config.json", image_processor_type="ViTImageProcessor", image_mean=None)
    assert files.read(str(tmp_path)).normalisation == SYMMETRIC


@pytest.mark.parametrize(
    ("kind", "settings", "arguments"),
    [
        ("ViTModel", {"hidden_act": "gelu_pytorch_tanh"}, {"act_layer": "gelu_tanh"}),
        ("ViTModel", {"hidden_act": "quick_gelu"}, {"act_layer": "quick_gelu", "drop_path_rate": 0.1}),
        ("ViTModel", {"hidden_act": "relu"}, {"act_layer": "relu", "qk_norm": False}),
        ("Dinov2Model", {"use_swiglu_ffn": True}, {}),
    ],
)
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_timms_config_holds_beside_either_kind_of_file(tmp_path, kind, settings, arguments, name):
    twin = saved(tmp_path / "twin", kind, layer_norm_eps=1e-6, **settings)
    write_json(twin / "preprocessor_config.json", image_mean=TRAINING["mean"], image_std=TRAINING["std"])
    tensors = timm_layout(saved_tensors(twin))
    tensors = {key.replace("weights_in", "fc1").replace("weights_out", "fc2"): value for key, value in tensors.items()}
    write_timm(tmp_path, tensors, pretrained_cfg=TRAINING, model_args={"num_heads": 2} | arguments)
    if name.endswith(".bin"):
        (tmp_path / "model.safetensors").unlink()
        write_checkpoint(tmp_path / name, tensors)
    assert loaded(tmp_path) == loaded(tmp_path / name) == loaded(twin)


def test_the_config_of_a_training_run_is_not_taken_for_timms(tmp_path):
    alone = loaded(file := write_checkpoint(tmp_path / "dino.pth", timm_layout(tiny())))
    write_json(tmp_path / "config.json", architecture="my-vit", mean=0, std=1)
    assert loaded(file) == alone


def test_the_configs_that_messages_ask_for_change_only_what_they_say(tmp_path):
    digest, alone = loaded(file := write_checkpoint(tmp_path / "dino.pth", timm_layout(tiny())), 12)
    (tmp_path / "config.json").write_text(json.dumps(TRAINING))
    assert loaded(file, 12) == (digest, alone | {"mean": TRAINING["mean"], "deviation": TRAINING["std"]})
    (tmp_path / "config.json").write_text('{"model_args": {"num_heads": 6}}')
    assert loaded(file, 12) == (digest, alone | {"heads": 6})


def test_the_entry_that_is_read_is_named_and_is_no_average_for_an_old_model(tmp_path, caplog):
    caplog.set_level("INFO", pickles.__name__)
    file = write_checkpoint(tmp_path / "a.pth", {"a": EXTRA}, lambda s: {"model": s, "model_ema": under("ema.", s)})
    assert (list(pickles.read_state(file)), list(pickles.read_state(file, legacy=True))) == (["ema.a"], ["a"])
    assert caplog.messages == [f"{file} has the entries model_ema and model. Reading model_ema."]


def test_a_deit_iii_loads_under_its_makers_names_without_a_config(tmp_path):
    twin = saved(tmp_path / "twin", "Dinov2Model", hidden_size=512, num_attention_heads=8, mlp_ratio=1)
    tensors = timm_layout(saved_tensors(twin))
    tensors["pos_embed"] = tensors["pos_embed"][:, 1:]
    makers = {re.sub(r"ls(\d)\.gamma", r"gamma_\1", name): tensor for name, tensor in tensors.items()}
    bare = loaded(write_checkpoint(tmp_path / "deit.pth", makers))
    write_timm(tmp_path, tensors, architecture="deit3_medium_patch16_224")
    assert (bare[0], bare[1]["heads"]) == (loaded(tmp_path)[0], 8)


def test_a_trainers_folder_and_an_unknown_suffix_are_explained(tmp_path):
    for name in ("training_args.bin", "checkpoint.tar", *(f"checkpoint-{n}/model.safetensors" for n in (500, 1000))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"such as .*checkpoint-1000\.$"):
        loaded(tmp_path)
    with pytest.raises(UserError, match=r"Rename it .*\.pth\.tar"):
        loaded(tmp_path / "checkpoint.tar")


def test_registers_and_swiglu_load_under_their_makers_names_and_under_timms(tmp_path):
    shape = {"hidden_size": 192, "num_attention_heads": 3, "use_swiglu_ffn": True}
    twin = saved(tmp_path / "twin", "Dinov2WithRegistersModel", **shape)
    makers = {
        name.replace("weights_in", "w12").replace("weights_out", "w3").removeprefix("embeddings."): tensor
        for name, tensor in timm_layout(saved_tensors(twin)).items()
    }
    assert loaded(write_checkpoint(tmp_path / "reg4.pth", makers), 12) == loaded(twin, 12)

    timm = makers | {
        "cls_token": makers["cls_token"] + makers["pos_embed"][:, 0],
        "pos_embed": makers["pos_embed"][:, 1:],
    }
    timm["reg_token"] = timm.pop("register_tokens")
    training = dict(zip(("mean", "std"), IMAGENET, strict=True))
    write_timm(tmp_path, timm, architecture="vit_giant_patch14_reg4_dinov2", pretrained_cfg=training)
    ours, theirs = load_backbone(str(tmp_path), 12), load_backbone(str(twin), 12)
    assert ours.description == theirs.description
    np.testing.assert_array_equal(ours.positions[1:], theirs.positions[1:])
    first_tokens = [backbone.params["class_token"] + backbone.positions[0] for backbone in (ours, theirs)]
    np.testing.assert_array_equal(*first_tokens)


def test_timms_registers_may_have_positions_of_their_own(tmp_path):
    """With nine of them, the 16 patches would pass for a grid of 5 x 5."""
    tensors, ones = timm_layout(tiny()), np.ones((1, 9, 192), np.float32)
    bare = write_timm(tmp_path, tensors | {"register_tokens": 3 * ones}, architecture="vit_tiny_patch16_224")
    expected = loaded(bare)
    positions = np.concatenate([tensors["pos_embed"][:, :1], 2 * ones, tensors["pos_embed"][:, 1:]], axis=1)
    assert loaded(write_timm(tmp_path, tensors | {"reg_token": ones, "pos_embed": positions})) == expected


def test_a_folder_may_hold_shards_or_only_a_pickle(tmp_path):
    whole, shards, pickled = saved(tmp_path / "whole"), tmp_path / "shards", tmp_path / "pickled"
    peers.random_model("ViTModel").save_pretrained(shards, max_shard_size="20KB")
    assert loaded(shards) == loaded(shards / "model.safetensors.index.json") == loaded(whole)

    shutil.copytree(whole, pickled, ignore=shutil.ignore_patterns("*.safetensors"))
    write_checkpoint(pickled / "pytorch_model.bin", saved_tensors(whole))
    assert loaded(pickled) == loaded(whole)

    (pickled / "pytorch_model.bin").unlink()
    for shard in shards.glob("*.safetensors"):
        write_checkpoint(pickled / f"pytorch_{shard.stem}.bin", safetensors.numpy.load_file(shard))
    index = (shards / "model.safetensors.index.json").read_text()
    (pickled / "pytorch_model.bin.index.json").write_text(re.sub(r"(model-\S+)\.safetensors", r"pytorch_\1.bin", index))
    assert loaded(pickled) == loaded(whole)

    shard.unlink()
    with pytest.raises(UserError, match=f"{shard.name} is missing"):
        loaded(shards)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_weights_are_widened(tmp_path, dtype):
    halved = {name: tensor.astype(dtype) for name, tensor in synthetic.backbone_tensors().items()}
    widened = {name: np.float32(tensor) for name, tensor in halved.items()}
    assert loaded(synthetic.write_backbone(tmp_path / "a", halved)) == loaded(
        synthetic.write_backbone(tmp_path, widened)
    )


@pytest.mark.parametrize("kind", ["ViTForMaskedImageModeling", "ViTForImageClassification"])
def test_a_model_under_a_head_is_its_encoder(tmp_path, kind):
    model = peers.random_model(kind, encoder_stride=4)
    model.vit.save_pretrained(tmp_path)
    assert loaded(saved(tmp_path / "whole", kind, encoder_stride=4)) == loaded(tmp_path)


def chunked(state):
    return {re.sub(r"^blocks\.(\d)", r"blocks.\1.\1", name): tensor for name, tensor in state.items()}


def dinov2_network(state):
    return under("backbone.", chunked(state)) | {
        f"{head}_head.mlp.0.bias": state["norm.bias"] for head in ("dino", "ibot")
    }


WRAPPED = {
    "DINOv2's teacher": lambda state: {"teacher": dinov2_network(state)},
    "DINOv2's whole run": lambda state: {
        "model": under("student.", dinov2_network(decoys(state))) | under("teacher.", dinov2_network(state))
    },
    "compiled under DDP": lambda state: under("module._orig_mod.", state),
    "a training loop's": lambda state: {"model_state_dict": state, "epoch": 3, "model": "vit_tiny"},
    "Lightning's": lambda state: {"state_dict": under("net.encoder.", state) | {"net.fc.bias": state["norm.bias"]}},
    "timm's moving average": lambda state: {"state_dict": decoys(state), "state_dict_ema": state},
    "DeiT's moving average": lambda state: {"model": decoys(state), "model_ema": state},
    "AveragedModel's": lambda state: under("module.", state) | {"n_averaged": state["norm.bias"][0]},
    "beside its settings": lambda state: {"model": {"name": "vit"}, "model_state_dict": state},
    "MAE's": lambda state: {"model": state | {"decoder_blocks.0.norm1.bias": state["norm.bias"]}},
}


@pytest.mark.parametrize("how", WRAPPED)
def test_wrapped_checkpoints_load_as_the_bare_one(tmp_path, how):
    bare = write_checkpoint(tmp_path / "bare.pth", timm_layout(tiny()))
    assert loaded(write_checkpoint(tmp_path / "a.ckpt", timm_layout(tiny()), WRAPPED[how])) == loaded(bare)


@given(
    st.lists(st.sampled_from(["module", "_orig_mod", "backbone", "model", "my_module", "timm_model", "0"]), max_size=4),
    st.sampled_from(["", "_orig_mod.", "_checkpoint_wrapped_module."]),
)
def test_any_stack_of_wrappers_comes_off(outer, inner):
    names = ["cls_token", "patch_embed.proj.weight", "blocks.0.norm1.bias"]
    wrapped = {".".join([*outer, name.replace("norm1", f"{inner}norm1")]): EXTRA for name in names}
    assert list(wrappers.unwrap(wrapped, "a file")) == names


def transformers_with(file="config.json", **settings):
    return lambda folder: write_json(synthetic.write_backbone(folder) / file, **settings)


def timm_with(changes=(), **config):
    return lambda folder: write_timm(folder, timm_layout(tiny()) | dict(changes), **config)


def pickle_of(wrap):
    return lambda folder: write_checkpoint(folder / "pytorch_model.bin", timm_layout(tiny()), wrap)


REFUSALS = {
    "8 x 32 pixels.*not square": transformers_with(image_size=[8, 32]),
    "32 x 8 pixels.*not square": timm_with(pretrained_cfg={"input_size": [3, 32, 8]}),
    "12 patches, which make no square": timm_with({"pos_embed": np.ones((1, 13, 192))}),
    r"patches of the shape \(3, 2, 8\)": timm_with({"patch_embed.proj.weight": np.ones((192, 3, 2, 8))}),
    "1 channels": transformers_with(num_channels=1),
    "type 'swin'.*dinov3_vit, clip, siglip": transformers_with(model_type="swin"),
    "without its pooling head": transformers_with(model_type="siglip", vision_config={"vision_use_head": False}),
    "activation 'mish'": timm_with(model_args={"act_layer": "mish"}),
    "norm_layer='rmsnorm'": timm_with(model_args={"norm_layer": "rmsnorm"}),
    "class_token=False": timm_with(model_args={"class_token": False}),
    "mean pooling": timm_with({"fc_norm.weight": EXTRA}),
    "makes no sense.*twelve": transformers_with(num_attention_heads="twelve"),
    "0 heads": transformers_with(num_attention_heads=0),
    "a deviation of 0": transformers_with("preprocessor_config.json", image_std=0),
    r"a mean of \[1, 2\]": transformers_with("preprocessor_config.json", image_mean=[1, 2]),
    "no config.json to tell its heads": lambda folder: write_timm(folder, tiny()),
    "holds no ViT": lambda folder: write_timm(folder, {"conv1.weight": EXTRA}),
    "timm's 'resnet18'": lambda folder: write_timm(folder, {"a": EXTRA}, architecture="resnet18", num_features=512),
    "Give the file itself.*best.pt": lambda folder: (folder / "best.pt").touch(),
    "several ViTs, under 'a.' and 'b.'": pickle_of(lambda state: under("a.", state) | under("b.", state)),
    "Its entries are mine, epoch": pickle_of(lambda state: {"mine": state, "epoch": 1}),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_gives_the_true_reason(tmp_path, reason):
    REFUSALS[reason](tmp_path)
    with pytest.raises(UserError, match=reason):
        loaded(tmp_path)


@pytest.mark.parametrize("setting", [{"num_attention_heads": 4}, {"layer_norm_eps": 1e-5}, {"hidden_act": "gelu_new"}])
def test_the_description_tells_apart_what_the_digest_cannot(tmp_path, backbone, setting):
    transformers_with(**setting)(tmp_path)
    (digest, description), (other_digest, other) = loaded(backbone), loaded(tmp_path)
    assert digest == other_digest
    assert description != other == json.loads(json.dumps(other))


def test_the_description_that_models_store_stays_as_it_is(backbone):
    assert loaded(backbone, 12)[1] == {
        "dim": 32,
        "depth": 3,
        "heads": 2,
        "mlp_dim": 64,
        "patch": 4,
        "layer_scale": True,
        "mean": [0.485, 0.456, 0.406],
        "deviation": [0.229, 0.224, 0.225],
        "resampling": "bicubic",
    }
