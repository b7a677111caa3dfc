"""Every family gives the features that Transformers gives, and takes every kind of adaptation."""

from typing import NamedTuple

import jax
import numpy as np
import pytest

from boostcl_jax import embed
from boostcl_jax.adapters.peft import Bottlenecks, DeepTokens, LowRank, ScaleShift
from boostcl_jax.adapters.protocol import Inputs
from boostcl_jax.backbones import files
from boostcl_jax.backbones.backbone import load_backbone
from boostcl_jax.backbones.configs import IMAGENET, OPENAI, SYMMETRIC
from boostcl_jax.backbones.families import FAMILIES
from boostcl_jax.backbones.vit import Tap
from tests.backbones import peers
from tests.backbones.peers import PIXELS

CASES = {
    "vit": ("ViTModel", {"qkv_bias": False, "hidden_act": "gelu_fast"}, SYMMETRIC),
    "swiglu": ("Dinov2Model", {"use_swiglu_ffn": True}, IMAGENET),
    "registers": ("Dinov2WithRegistersModel", {"num_register_tokens": 3}, IMAGENET),
    "dinov3": ("DINOv3ViTModel", {}, IMAGENET),
    "dinov3-gated": (
        "DINOv3ViTModel",
        {"num_register_tokens": 2, "use_gated_mlp": True, "hidden_act": "silu", "rope_theta": 20.0, "mlp_bias": False},
        IMAGENET,
    ),
    "clip": ("CLIPModel", {}, OPENAI),
    "clip-vision": ("CLIPVisionModelWithProjection", {"hidden_act": "gelu"}, OPENAI),
    "siglip": ("SiglipModel", {}, SYMMETRIC),
    "siglip-vision": ("SiglipVisionModel", {}, SYMMETRIC),
}
NOVEL = ["registers", "dinov3-gated", "clip", "siglip"]  # between them, all that the plain ViT does not compute


class Case(NamedTuple):
    model: object
    folder: str
    normalisation: tuple


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    kind, settings, normalisation = CASES[request.param]
    model, folder = peers.random_model(kind, **settings), tmp_path_factory.mktemp(request.param)
    model.save_pretrained(folder)
    return Case(model, str(folder), normalisation)


def features(vit, weights, pixels, **adaptations):
    return np.asarray(jax.jit(lambda weights, pixels: vit.features(weights, pixels, **adaptations))(weights, pixels))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=5e-5)


def test_every_family_has_a_case():
    kinds = {getattr(peers.transformers(), kind).config_class.model_type for kind, _, _ in CASES.values()}
    assert kinds >= FAMILIES.keys()


@pytest.mark.parametrize(
    "size", [12, pytest.param(16, marks=pytest.mark.slow), pytest.param(28, marks=pytest.mark.slow)]
)
def test_features_and_taps_match_transformers_at_any_size(case, size):
    """The weights come to that size as those of self-distillation's small crops do."""
    native, sized = load_backbone(case.folder, 16), load_backbone(case.folder, size)
    pixels = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    vit = native.vit.clone(taps=(Tap(1), Tap(1, patches=True), Tap(2, patches=True)))
    ours = np.split(features(vit, vit.resized(native.params, sized.positions), pixels), 4, axis=1)

    values = peers.normalised(pixels, case.normalisation)
    model, output = peers.their_pass(case.model, values)
    norm = next(getattr(model, name) for name in ("layernorm", "norm", "post_layernorm") if hasattr(model, name))
    first, second = (norm(state) for state in output.hidden_states[1:])
    assert sized.tokens == first.shape[1]
    assert_close(ours[0], model.head(first) if hasattr(model, "head") else first[:, 0])
    assert_close(ours[1], first[:, -((size // 4) ** 2) :].mean(1))
    assert_close(ours[2], second[:, -((size // 4) ** 2) :].mean(1))
    assert_close(ours[3], peers.their_features(case.model, values))


def test_a_raw_state_dict_loads_as_the_saved_folder_does(case, tmp_path):
    case.model.config.save_pretrained(tmp_path)
    pytest.importorskip("torch").save(case.model.state_dict(), tmp_path / "weights.pt")
    raw, saved = load_backbone(str(tmp_path / "weights.pt"), 16), load_backbone(case.folder, 16)
    assert (raw.sha256, raw.description) == (saved.sha256, saved.description)


@pytest.mark.parametrize("case", NOVEL, indirect=True)
def test_prefixes_match_transformers(case):
    from boostcl_jax.bench.torch_vit import TorchViT

    backbone, prefix = load_backbone(case.folder, 16), np.random.default_rng(0).normal(size=(2, 2, 3, 32))
    ours = features(backbone.vit, backbone.params, PIXELS, prefixes=list(np.float32([prefix] * 2).swapaxes(0, 1)))
    peer = TorchViT(backbone)
    assert_close(ours, peer._with_prefix(peer._tensor(PIXELS), peer._tensor(np.float32(prefix))).cpu())
    assert np.abs(ours - peer.features(PIXELS)).max() > 0.01


@pytest.mark.parametrize("case", NOVEL, indirect=True)
def test_prompt_tokens_match_transformers_and_stay_out_of_the_patch_means(case):
    torch, backbone = pytest.importorskip("torch"), load_backbone(case.folder, 16)
    prompt = np.random.default_rng(0).standard_normal((2, 3, 32), np.float32)
    vit = backbone.vit.clone(taps=(Tap(2), Tap(2, patches=True)))
    ours = np.split(features(vit, backbone.params, PIXELS, tokens=[prompt], read_tokens=True), 3, axis=1)

    model, first = getattr(case.model, "vision_model", case.model), backbone.vit.architecture.class_tokens
    block = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))[0]

    def with_prompt(_, inputs):
        return torch.cat([inputs[0][:, :first], torch.tensor(prompt), inputs[0][:, first:]], 1), *inputs[1:]

    with block.register_forward_pre_hook(with_prompt):
        tokens = peers.their_pass(model, peers.normalised(PIXELS, case.normalisation))[1].last_hidden_state
    tokens = model.post_layernorm(tokens) if model.config.model_type.startswith("clip") else tokens
    assert_close(ours[0], tokens[:, 0] if first else model.head(tokens[:, -16:]))
    assert_close(ours[1], tokens[:, -16:].mean(1))
    assert_close(ours[2], tokens[:, first : first + 3].mean(1))


@pytest.mark.parametrize(
    "case",
    [name if name in NOVEL[1::2] else pytest.param(name, marks=pytest.mark.slow) for name in NOVEL],
    indirect=True,
)
@pytest.mark.parametrize("change", [Bottlenecks(4), ScaleShift(), DeepTokens(2), LowRank(2), None], ids=repr)
def test_training_reaches_every_parameter(case, change):
    """Of each kind of PEFT, and without one of the whole backbone. It is traced, and so nothing is compiled."""
    backbone, inputs = load_backbone(case.folder, 16), Inputs(PIXELS, np.zeros(2, np.int32))
    vit, weights = backbone.vit, backbone.params
    params = change.init(np.random.default_rng(0), vit.architecture, weights) if change else weights

    def loss(params, unused):
        output = change.apply(params, vit, weights, inputs) if change else vit.features(params, PIXELS)
        assert output.shape == (2, backbone.dim)
        return output.sum()

    gradient = jax.make_jaxpr(jax.grad(loss, argnums=(0, 1)))(params, np.ones(3)).jaxpr
    makers = {output: equation for equation in gradient.eqns for output in equation.outvars}
    constant = [output for output in gradient.outvars if makers[output].invars[0].aval.shape == ()]
    assert constant == gradient.outvars[-1:]


@pytest.mark.slow
@pytest.mark.real_weights
@pytest.mark.parametrize(
    ("name", "size"), [("facebook/dinov2-with-registers-small", 112), ("google/siglip-base-patch16-224", 96)]
)
def test_real_weights_match_transformers(name, size):
    library, pixels = peers.transformers(), np.kron(PIXELS, np.ones((1, size // 16, size // 16, 1), np.uint8))
    ours = embed(pixels, name, size)
    model = library.AutoModel.from_pretrained(files.locate(name)).requires_grad_(False)
    theirs = peers.their_features(model, peers.normalised(pixels, SYMMETRIC if "siglip" in name else IMAGENET))
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)
