"""The ViT's own tensors, among those of whatever held it when it was saved."""

import re
from collections.abc import Iterable

from boostcl_jax.backbones.convert import Tensors
from boostcl_jax.errors import UserError

# DDP, torch.compile, FSDP and activation checkpointing may wrap any module, not only the outermost.
_TRANSPARENT = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_PATCHES = re.compile(r"(?<![^.])(patch_embed\.proj|embeddings\.patch_embeddings?(\.projection)?)\.weight$")
_EVALUATED = re.compile(r"(?<![^.])(teacher|base_encoder)\.")  # of the two networks of DINO, and of MoCo


def find_patch_embeddings(names: Iterable[str]) -> list[str]:
    """Returns those names that belong to the weight of a patch embedding, of which each ViT has one."""
    return [name for name in names if _PATCHES.search(name)]


def unwrap(tensors: Tensors, source: object) -> Tensors:
    """Returns the tensors under the prefix that the ViT's patch embedding has, without that prefix.

    What lies outside it is no part of the ViT: a classifier, a decoder, a text tower, or a student.

    Args:
        tensors: A PyTorch model's, by name.
        source: Where they came from, for the error if they hold several ViTs and none is the obvious one.
    """
    plain = {_TRANSPARENT.sub("", name): tensor for name, tensor in tensors.items()}
    prefixes = [_PATCHES.sub("", name) for name in find_patch_embeddings(plain)] or [""]
    prefixes = [prefix for prefix in prefixes if _EVALUATED.search(prefix)] or prefixes
    if len(prefixes) > 1:
        raise UserError(
            f"{source} holds several ViTs, under {' and '.join(map(repr, sorted(prefixes)))}. "
            "Save the state dict of one alone, and give that."
        )
    return {name.removeprefix(prefixes[0]): tensor for name, tensor in plain.items() if name.startswith(prefixes[0])}
