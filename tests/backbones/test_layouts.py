"""Weights in Hugging Face's layout, rewritten into every other one, must load as the same backbone."""

import argparse
import contextlib
import http.server
import re
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
import scipy.ndimage

from boostcl_jax import UserError
from boostcl_jax.backbones import convert, fetch, files, positions
from boostcl_jax.backbones.architecture import Architecture
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.backbones.configs import IMAGENET, SYMMETRIC
from tests.backbones.layouts import (
    EXTRA,
    decoys,
    google_layout,
    timm_layout,
    tiny,
    under,
    write_checkpoint,
    write_npz,
    write_timm,
)


def ibot_training(state):
    return {
        "student": under("module.backbone.", decoys(state)),
        "teacher": under("backbone.", state) | {"head.last_layer.weight_g": state["norm.bias"]},
        "optimizer": {"param_groups": [{"lr": np.float64(1e-6)}]},
        "args": argparse.Namespace(arch="vit_base"),
        "epoch": 80,
        "ibot_loss": {"center": state["norm.bias"], "center2": state["norm.bias"]},
    }


def moco_training(state):
    mlp = {"0.weight": state["norm.bias"], "1.num_batches_tracked": state["norm.bias"].sum().long()}
    encoder = state | under("head.", mlp)  # the projector lies inside the ViT, as its head
    networks = under("base_encoder.", encoder) | under("momentum_encoder.", decoys(state)) | under("predictor.", mlp)
    return {"epoch": 300, "arch": "vit_base", "state_dict": under("module.", networks), "scaler": {"scale": 1.0}}


CHECKPOINTS = {
    "dino.pth": dict,
    "ibot_teacher.pth": lambda state: {"state_dict": state | {"masked_embed": state["norm.bias"]}},
    "ibot_training.pth": ibot_training,
    "moco.pth.tar": moco_training,
    "moco_converted.pth": lambda state: {"model": state},
}


def first_blocks(preset):
    tensors = safetensors.safe_open(files.locate(preset) / "model.safetensors", "np")
    names = [name for name in list(tensors.keys()) if not re.match(r"encoder\.layer\.([2-9]|1\d)", name)]
    return {name: tensors.get_tensor(name) for name in names}


@pytest.fixture(scope="module", params=["tiny", pytest.param("sup-21k", marks=pytest.mark.real_weights)])
def vit(request):
    """Tensors in Hugging Face's layout, and their number of heads."""
    return (tiny(), 3) if request.param == "tiny" else (first_blocks(request.param), 12)


def assert_same(path, tensors, heads, normalisation, interpolation):
    pretrained, expected = files.read(str(path)), convert.from_hugging_face(tensors)
    assert pretrained.params.keys() == expected.keys()
    assert [name for name in expected if not np.array_equal(pretrained.params[name], expected[name])] == []
    layer_scale = "block_0/mlp_scale" in expected
    found = Architecture(dim=0, mlp_dim=0, patch=0, **pretrained.settings)
    assert found == Architecture(0, 2, heads, 0, 0, layer_scale, epsilon=1e-6, tanh_gelu=False)
    assert (pretrained.normalisation, pretrained.interpolation) == (normalisation, interpolation)


@pytest.mark.parametrize("prefix", ["", "opt/target/"])
def test_googles_npz(tmp_path, vit, prefix):
    tensors = under(prefix, google_layout(*vit)) | ({"opt/state/step": EXTRA} if prefix else {})
    assert_same(write_npz(tmp_path / "ViT.npz", tensors), *vit, SYMMETRIC, positions.linear)


@pytest.mark.parametrize(
    ("tag", "interpolation"),
    [("augreg_in21k", positions.linear), ("dino", positions.dino_bicubic), ("mae", positions.bicubic)],
)
def test_timms_folder(tmp_path, vit, tag, interpolation):
    training = {"tag": tag, "mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    write_timm(tmp_path, timm_layout(vit[0]), architecture="vit_base_patch16_224", pretrained_cfg=training)
    assert_same(tmp_path, *vit, ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6)), interpolation)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_pytorch_checkpoints(tmp_path, vit, name):
    file = write_checkpoint(tmp_path / name, timm_layout(vit[0]), CHECKPOINTS[name])
    assert_same(file, *vit, IMAGENET, positions.dino_bicubic)


@pytest.mark.real_weights
def test_dinov2_as_a_checkpoint_and_in_timm(tmp_path):
    tensors = first_blocks("dinov2-small")
    training = dict(zip(("mean", "std"), IMAGENET, strict=True))
    write_timm(tmp_path, timm_layout(tensors), architecture="vit_small_patch14_dinov2", pretrained_cfg=training)
    for path in (tmp_path, write_checkpoint(tmp_path / "dinov2.pth", timm_layout(tensors))):
        assert_same(path, tensors, 6, IMAGENET, positions.dino_bicubic)


def test_a_training_checkpoint_from_older_pytorch_and_numpy(tmp_path):
    file = write_checkpoint(
        tmp_path / "a.pth", timm_layout(tiny()), ibot_training, _use_new_zipfile_serialization=False
    )
    file.write_bytes(file.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert_same(file, tiny(), 3, IMAGENET, positions.dino_bicubic)


def test_a_bare_timm_file_warns_of_its_unknown_normalisation(tmp_path, caplog):
    file = write_timm(tmp_path, timm_layout(tiny())) / "model.safetensors"
    assert_same(file, tiny(), 3, SYMMETRIC, positions.bicubic)
    assert "[-1, 1]" in caplog.text


def test_the_digest_is_the_same_in_every_layout_and_positions_follow_the_makers(tmp_path):
    google = load_backbone(str(write_npz(tmp_path / "ViT.npz", google_layout(tiny(), 3))), 24)
    timm = load_backbone(str(write_timm(tmp_path, timm_layout(tiny()))), 24)
    assert google.sha256 == timm.sha256
    stored = tiny()["embeddings.position_embeddings"][0]
    np.testing.assert_array_equal(google.params["positions"], positions.resize_positions(stored, 6, positions.linear))


def test_heads_follow_the_width_or_the_config(tmp_path):
    tensors = timm_layout(tiny(384))
    assert files.read(str(write_timm(tmp_path, tensors))).settings["heads"] == 6
    tensors["pos_embed"][0, 0] = 0  # as in MoCo-v3
    assert files.read(str(write_timm(tmp_path, tensors))).settings["heads"] == 12
    with pytest.raises(UserError, match="num_heads"):
        files.read(str(write_timm(tmp_path, timm_layout(tiny(32)))))
    assert (
        files.read(str(write_timm(tmp_path, timm_layout(tiny(32)), model_args={"num_heads": 2}))).settings["heads"] == 2
    )


WRITERS = {
    "google": lambda folder, edit: write_npz(folder / "a.npz", edit(google_layout(tiny(), 3))),
    "timm": lambda folder, edit: write_timm(folder, edit(timm_layout(tiny()))) / "model.safetensors",
    "pytorch": lambda folder, edit: write_checkpoint(folder / "a.pth", edit(timm_layout(tiny())), moco_training),
}


def without(pattern):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if not re.search(pattern, name)}


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without(r"1.(norm2|LayerNorm_2).bias"), "lacks tensors .block_1/mlp_norm/bias"),
        (without(r"pos_embed"), "lacks tensors .positions"),
        (without(r"blocks\.0|block_0"), "lacks tensors"),
        (lambda tensors: tensors | {"prompts": EXTRA}, "unknown tensors .prompts"),
        (lambda tensors: {n: EXTRA if n.startswith("cls") else t for n, t in tensors.items()}, "misshapen tensors"),
    ],
)
def test_every_tensor_is_accounted_for(tmp_path, layout, edit, message):
    with pytest.raises(UserError, match=message):
        load_backbone(str(WRITERS[layout](tmp_path, edit)), 16)


@pytest.mark.parametrize("layout", WRITERS)
@pytest.mark.parametrize("length", [0, 5000])
def test_a_cut_file_is_an_error(tmp_path, layout, length):
    file = WRITERS[layout](tmp_path, dict)
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(UserError, match="damaged"):
        files.read(str(file))


@pytest.mark.parametrize("config", [{"architecture": "vit_base_patch16_clip_224"}, {"global_pool": "avg"}])
def test_other_timm_models_are_refused(tmp_path, config):
    with pytest.raises(UserError, match="plain ViT"):
        files.read(str(write_timm(tmp_path, timm_layout(tiny()), **config)))


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    file = write_checkpoint(tmp_path / "a.pth", {}, lambda state: {"args": Opener()})
    with pytest.raises(UserError, match=r"more than weights.*open"):
        files.read(str(file))
    assert not (tmp_path / "opened").exists()


def test_without_pytorch_the_error_names_the_extra_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(fetch, "from_url", lambda *_: pytest.fail("A download began."))
    with pytest.raises(UserError, match=r"\[torch\]"):
        files.read("ibot-21k")


def test_a_mistyped_file_is_not_taken_for_a_hub_id(monkeypatch):
    monkeypatch.setattr(fetch, "from_hub", lambda _: pytest.fail("A download began."))
    with pytest.raises(UserError, match=r"no backbone.*moco-1k"):
        files.read("weights/ViT-B_16.npz")


def resized(old, new, interpolation):
    """A random grid of positions, and what it becomes."""
    stored = np.random.default_rng(0).standard_normal((1 + old**2, 3), np.float32)
    ours = positions.resize_positions(stored, new, interpolation)
    np.testing.assert_array_equal(ours[0], stored[0])
    return stored[1:].reshape(old, old, 3), ours[1:].reshape(new, new, 3)


GRIDS = [(37, 16), (14, 24), (14, 5), (14, 1)]


@pytest.mark.parametrize(("old", "new"), GRIDS)
@pytest.mark.parametrize("interpolation", [positions.bicubic, positions.dino_bicubic])
def test_bicubic_positions_match_pytorch(old, new, interpolation):
    torch = pytest.importorskip("torch")
    grid, ours = resized(old, new, interpolation)
    how = {"size": new} if interpolation is positions.bicubic else {"scale_factor": (new + 0.1) / old}
    theirs = torch.nn.functional.interpolate(torch.tensor(grid).double().permute(2, 0, 1)[None], mode="bicubic", **how)
    np.testing.assert_allclose(ours, theirs[0].permute(1, 2, 0).numpy(), atol=1e-6)


@pytest.mark.parametrize(("old", "new"), GRIDS)
def test_linear_positions_match_scipy(old, new):
    grid, ours = resized(old, new, positions.linear)
    np.testing.assert_allclose(ours, scipy.ndimage.zoom(grid, (new / old, new / old, 1), order=1), atol=1e-6)


@contextlib.contextmanager
def serving(body, status=200, withheld=0):
    """The address of a file on a loopback server, and the requests that reach it."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + withheld))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/checkpoint.pth", requests
        finally:
            server.shutdown()


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Where the preset ibot-21k is kept."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "boostcl_jax" / "backbones" / "ibot-21k" / "checkpoint.pth"


def test_a_preset_is_downloaded_once(tmp_path, monkeypatch, cached):
    body = write_checkpoint(tmp_path / "served.pth", timm_layout(tiny()), ibot_training).read_bytes()
    with serving(body) as (url, requests):
        monkeypatch.setitem(files.PRESETS, "ibot-21k", url)
        for _ in range(2):
            assert_same("ibot-21k", tiny(), 3, IMAGENET, positions.dino_bicubic)
    assert len(requests) == 1
    assert list(cached.parent.iterdir()) == [cached]


@pytest.mark.parametrize("failure", [{"status": 404}, {"withheld": 1}])
def test_a_failed_download_leaves_nothing_and_says_where_the_file_goes(monkeypatch, cached, failure):
    with serving(b"weights", **failure) as (url, _):
        monkeypatch.setitem(files.PRESETS, "ibot-21k", url)
        with pytest.raises(UserError, match=re.escape(f"Fetch {url} by hand and save it as {cached}")):
            files.locate("ibot-21k")
        assert not list(cached.parent.iterdir())
        cached.write_bytes(b"by hand")
        assert files.locate("ibot-21k").read_bytes() == b"by hand"
