"""From the tensors of a published checkpoint to the parameters of `ViT`. Every tensor is accounted for.

A tensor that a conversion does not recognise keeps its name, so that `check` reports it.
"""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np

from boostcl_jax.errors import UserError, abridge

Tensors = dict[str, np.ndarray]
"""Arrays by name. The ViT's own names are paths such as `block_0/query/kernel`."""

_MEND = "Its file is incomplete, belongs with another config.json, or holds a kind of ViT that is not supported."


def _invert(**theirs: str) -> dict[str, str]:
    """From each of our names and its spellings elsewhere, to a table that is keyed by those spellings."""
    return {name: ours for ours, names in theirs.items() for name in names.split()}


# What lies beyond the features (classifiers, and the heads and decoders of pretraining), and what stands in for a
# masked patch. CLIP's position_ids only count from zero, and n_averaged counts the steps of PyTorch's AveragedModel.
_UNUSED = re.compile(
    r"(pooler|classifier|head|pre_logits|dino_head|ibot_head|visual_projection|decoder)[./]|decoder_"
    r"|(embeddings\.)?(mask_token|position_ids)$|masked_embed$|n_averaged$"
)

# Transformers' families differ in their names, and version 5 has others in memory than on disk.
_HUGGING_FACE_BLOCK = _invert(
    attention_norm="layernorm_before norm1 layer_norm1",
    query="attention.attention.query attention.q_proj self_attn.q_proj",
    key="attention.attention.key attention.k_proj self_attn.k_proj",
    value="attention.attention.value attention.v_proj self_attn.v_proj",
    attention_out="attention.output.dense attention.o_proj self_attn.out_proj",
    attention_scale="layer_scale1.lambda1",
    mlp_norm="layernorm_after norm2 layer_norm2",
    mlp_in="intermediate.dense mlp.fc1 mlp.weights_in mlp.up_proj",
    mlp_out="output.dense mlp.fc2 mlp.weights_out mlp.down_proj",
    mlp_scale="layer_scale2.lambda1",
)
_HUGGING_FACE_TOP = _invert(
    class_token="embeddings.cls_token embeddings.class_embedding",
    registers="embeddings.register_tokens",
    positions="embeddings.position_embeddings embeddings.position_embedding.weight",
    patches="embeddings.patch_embeddings.projection embeddings.patch_embeddings embeddings.patch_embedding",
    input_norm="pre_layrnorm",
    norm="layernorm norm post_layernorm",
) | {
    "head.probe": "pool/probe",
    "head.attention.query": "pool/query",
    "head.attention.key": "pool/key",
    "head.attention.value": "pool/value",
    "head.attention.out_proj": "pool/attention_out",
    "head.layernorm": "pool/mlp_norm",
    "head.mlp.fc1": "pool/mlp_in",
    "head.mlp.fc2": "pool/mlp_out",
}

_TIMM_BLOCK = _invert(
    attention_norm="norm1",
    query="attn.query",
    key="attn.key",
    value="attn.value",
    attention_out="attn.proj",
    attention_scale="ls1.gamma gamma_1",
    mlp_norm="norm2",
    mlp_in="mlp.fc1 mlp.w12",
    mlp_out="mlp.fc2 mlp.w3",
    mlp_scale="ls2.gamma gamma_2",
)
_TIMM_TOP = _invert(
    class_token="cls_token",
    registers="reg_token register_tokens",
    positions="pos_embed",
    patches="patch_embed.proj",
    norm="norm",
)

_GOOGLE_BLOCK = {
    "MultiHeadDotProductAttention_1/query": "query",
    "MultiHeadDotProductAttention_1/key": "key",
    "MultiHeadDotProductAttention_1/value": "value",
    "MultiHeadDotProductAttention_1/out": "attention_out",
    "LayerNorm_0": "attention_norm",
    "LayerNorm_2": "mlp_norm",
    "MlpBlock_3/Dense_0": "mlp_in",
    "MlpBlock_3/Dense_1": "mlp_out",
}
_GOOGLE_TOP = {
    "cls": "class_token",
    "Transformer/posembed_input/pos_embedding": "positions",
    "embedding": "patches",
    "Transformer/encoder_norm": "norm",
}


def from_hugging_face(tensors: Tensors) -> Tensors:
    """Returns the parameters in a model of Transformers, of any of the `families`."""
    bare = {re.sub(r"^(vit|dinov2)\.", "", name): tensor for name, tensor in tensors.items()}
    for gate in [name for name in bare if ".mlp.gate_proj." in name]:
        up = gate.replace("gate_proj", "up_proj")
        if up in bare and bare[up].shape == bare[gate].shape:
            bare[up] = np.concatenate([bare.pop(gate), bare[up]])
    blocks = r"(?:encoder\.|model\.)?layers?\.(\d+)\."
    return _rename(_split_qkv(bare, ".attention.", "in_proj_"), blocks, _HUGGING_FACE_TOP, _HUGGING_FACE_BLOCK)


def from_timm(tensors: Tensors) -> Tensors:
    """Returns the parameters under timm's names, which DINO, iBOT, MoCo-v3, MAE and DINOv2 share."""
    blocks = r"blocks(?:\.\d+)?\.(\d+)\."  # DINOv2's training groups its blocks in chunks, numbered throughout
    return _rename(_split_qkv(tensors, ".attn.", "qkv."), blocks, _TIMM_TOP, _TIMM_BLOCK)


def from_google(tensors: Tensors) -> Tensors:
    """Returns the parameters under the Flax names of Google's vision_transformer, whose kernels are input-first."""
    return _rename(tensors, r"Transformer/encoderblock_(\d+)/", _GOOGLE_TOP, _GOOGLE_BLOCK)


def check(params: Tensors, shapes: Mapping[str, tuple[int, ...]], source: str) -> None:
    """Refuses parameters that are not exactly those of the model."""
    problems = {
        "lacks": shapes.keys() - params.keys(),
        "has unknown": params.keys() - shapes.keys(),
        "has misshapen": {name for name in shapes.keys() & params.keys() if params[name].shape != shapes[name]},
    }
    if found := [f"{problem} tensors ({abridge(sorted(names), 4)})" for problem, names in problems.items() if names]:
        raise UserError(f"The backbone {source} {' and '.join(found)}. {_MEND}")


def require(tensors: Tensors, ranks: Mapping[str, int], source: object) -> None:
    """Refuses tensors that lack one of these names, with this number of axes."""
    if missing := [name for name, rank in ranks.items() if name not in tensors or tensors[name].ndim != rank]:
        raise UserError(f"The backbone {source} lacks tensors ({abridge(sorted(missing), 4)}). {_MEND}")


def add_zero_biases(params: Tensors, roles: Collection[str]) -> Tensors:
    """Returns the parameters with a bias of zero in each dense layer of these roles, which by its config has none."""
    kernels = {name: kernel for name, kernel in params.items() if name.endswith("/kernel") and kernel.ndim == 2}
    return params | {
        name.replace("/kernel", "/bias"): np.zeros(kernel.shape[1], np.float32)
        for name, kernel in kernels.items()
        if name.split("/")[-2] in roles
    }


def _split_qkv(tensors: Tensors, scope: str, fused: str) -> Tensors:
    """Takes apart the layers that hold the query, the key and the value in one."""
    apart = {}
    for name, tensor in tensors.items():
        if scope + fused in name and tensor.ndim:
            for role, rows in zip(("query", "key", "value"), np.array_split(tensor, 3), strict=True):
                apart[name.replace(fused, f"{role}.")] = rows
        else:
            apart[name] = tensor
    return apart


def _rename(tensors: Tensors, blocks: str, top: Mapping[str, str], block: Mapping[str, str]) -> Tensors:
    """Renames by the table `block` under a prefix that matches `blocks` and gives the block's number, else by `top`."""
    params = {}
    for name, tensor in tensors.items():
        inside = re.fullmatch(f"{blocks}(.+)", name)
        scope, rest, table = (f"block_{inside[1]}/", inside[2], block) if inside else ("", name, top)
        module = re.sub(r"[./]\w+$", "", rest)
        leaf = rest.removeprefix(module)  # after a dot in PyTorch, and a slash in Flax
        if rest in table:
            params[scope + table[rest]] = _drop_batch_axis(table[rest], tensor)
        elif module in table and leaf == ".bias":
            params[f"{scope}{table[module]}/bias"] = tensor
        elif module in table and leaf == ".weight":
            params[f"{scope}{table[module]}/{'scale' if tensor.ndim == 1 else 'kernel'}"] = _put_inputs_first(tensor)
        elif module in table and leaf.startswith("/"):
            params[scope + table[module] + leaf] = _merge_axes(table[module], leaf, tensor)
        elif not _UNUSED.match(name):
            params[name] = tensor
    return {name: tensor for name, tensor in params.items() if tensor.size}  # a model may have zero registers


def _drop_batch_axis(name: str, tensor: np.ndarray) -> np.ndarray:
    """Tokens, positions and scales, some of which are stored with a batch axis of one."""
    if name in ("positions", "registers"):
        return tensor[0] if tensor.ndim == 3 else tensor
    return tensor.ravel()


def _put_inputs_first(weight: np.ndarray) -> np.ndarray:
    if weight.ndim == 4:  # the patch convolution, which here is a dense layer over flattened patches
        return weight.transpose(2, 3, 1, 0).reshape(math.prod(weight.shape[1:]), -1)
    return weight.T


def _merge_axes(layer: str, leaf: str, tensor: np.ndarray) -> np.ndarray:
    """Flax gives axes of their own to the heads and to a patch's rows and columns. A dense layer has none."""
    if leaf != "/kernel" or tensor.ndim < 2:
        return tensor.ravel()
    return tensor.reshape((len(tensor), -1) if layer in ("query", "key", "value") else (-1, tensor.shape[-1]))
