"""The peer of our ViT: Transformers' model with PyTorch's fused attention, and prefixes or LoRA added to it."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers

from boostcl_jax.backbones import files
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.layers import DENSE_LAYERS
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime.arrays import PyTree


def _prefix_attention(module: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> tuple[torch.Tensor, None]:
    if (prefix := getattr(module, "prefix", None)) is not None:
        batch, heads, _tokens, size = key.shape
        keys, values = prefix.view(2, 1, -1, heads, size).transpose(2, 3).expand(-1, batch, -1, -1, -1)
        key, value = torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).contiguous(), None


def _add_lora(down: torch.Tensor, up: torch.Tensor, _: Any, inputs: tuple, output: torch.Tensor) -> torch.Tensor:
    return output + inputs[0] @ down @ up


def write_random(like: Backbone, folder: str) -> None:
    """Writes a model of the same shape, a plain ViT or a DINOv2, with Transformers' own seeded random weights."""
    shape = like.vit.architecture
    sizes = {"hidden_size": shape.dim, "num_hidden_layers": shape.depth, "num_attention_heads": shape.heads}
    sizes |= {"patch_size": shape.patch, "image_size": like.image_size}
    if shape.layer_scale:
        config = transformers.Dinov2Config(**sizes, mlp_ratio=shape.mlp_dim // shape.dim)
    else:
        config = transformers.ViTConfig(**sizes, intermediate_size=shape.mlp_dim)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    normalisation = {"image_mean": like.vit.mean, "image_std": like.vit.deviation}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(normalisation))


class TorchViT:
    """The same backbone in Transformers, which reads the files by itself.

    Args:
        backbone: One whose files are in Transformers' layout.
        dtype: "float32" or "bfloat16", for all weights and activations.
    """

    def __init__(self, backbone: Backbone, dtype: str = "float32") -> None:
        self.backbone, self.dtype = backbone, getattr(torch, dtype)
        transformers.AttentionInterface.register("prefix", _prefix_attention)
        transformers.logging.disable_progress_bar()
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cuda.matmul.allow_tf32 = True  # as JAX does
        folder = files.locate(backbone.name, backbone.revision)
        model = transformers.AutoModel.from_pretrained(folder, attn_implementation="prefix", dtype=self.dtype)
        model = getattr(model, "vision_model", model)
        self.model = model.to(self.device).eval().requires_grad_(False)
        self.attentions = [module for module in model.modules() if hasattr(module, "is_causal")]
        self.is_plain = model.config.model_type == "vit"  # its pooler is a further dense layer, which we leave out
        self.options = {} if model.config.model_type.startswith("dino") else {"interpolate_pos_encoding": True}
        self.mean, self.deviation = map(self._tensor, (backbone.vit.mean, backbone.vit.deviation))

    def features(self, pixels: np.ndarray, batch_size: int | None = None) -> np.ndarray:
        """Returns the features of uint8 images, which it takes `batch_size` at a time, or all at once."""
        with torch.inference_mode():
            batches = self._tensor(pixels).split(batch_size or len(pixels))
            return torch.cat([self._forward(batch) for batch in batches]).cpu().numpy()

    def export(self, image: np.ndarray, file: Path) -> None:
        """Writes PyTorch's own ONNX export, for one uint8 image of this shape as the input `pixels`."""
        module = torch.nn.ModuleList([self.model])
        module.forward = self._forward
        with warnings.catch_warnings(action="ignore"):  # that shapes are fixed, and that this exporter is the older
            torch.onnx.export(module.eval(), self._tensor(image[None]), file, input_names=["pixels"], dynamo=False)

    def trainer(
        self, params: PyTree, classes: int, optimiser: Optimiser, pixels: np.ndarray, labels: np.ndarray, at_once: int
    ) -> Callable[[], float]:
        """Returns a function that takes one step from `params` on, and returns the loss before it.

        Args:
            params: A prefix or a LoRA under "adapter", as ours has it, and a linear layer under "head".
            classes: The number of that layer's columns that are in use.
            optimiser: The rates of Adam, and the gradient's largest norm.
            pixels: The images of the step.
            labels: Their classes.
            at_once: How many of them go through the model together.
        """
        layer = params["head"].out
        adapter, (kernel, bias) = trained = jax.tree.map(
            lambda array: self._tensor(np.float32(array)).requires_grad_(),
            (params["adapter"], (layer["kernel"][:, :classes], layer["bias"][:classes])),
        )
        rates = zip(trained, (optimiser.adapter_rate, optimiser.head_rate), strict=True)
        adam = torch.optim.Adam([{"params": jax.tree.leaves(part), "lr": rate} for part, rate in rates])
        adapted = self._with_lora if isinstance(adapter, dict) else self._with_prefix

        def step() -> float:
            adam.zero_grad()
            total = 0.0
            batches = (self._tensor(array).split(at_once) for array in (pixels, labels.astype(np.int64)))
            for images, targets in zip(*batches, strict=True):
                logits = adapted(images, jax.tree.map(lambda part: part.to(self.dtype), adapter)) @ kernel + bias
                loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / len(pixels)
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(jax.tree.leaves(trained), optimiser.clip)
            adam.step()
            return total

        return step

    @functools.cached_property
    def linears(self) -> dict[tuple[int, str], torch.nn.Linear | None]:
        """The twin of each dense layer of our blocks, by block and role, or None where it has none.

        Each family has other names for them, so they are known by their weights.
        """

        def signature(kernel: torch.Tensor) -> tuple:
            return kernel.shape, *kernel[:, 0].to(self.dtype).tolist()

        theirs = {signature(one.weight.T): one for one in self.model.modules() if isinstance(one, torch.nn.Linear)}
        return {
            (block, role): theirs.get(signature(torch.tensor(self.backbone.params[f"block_{block}"][role]["kernel"])))
            for block in range(self.backbone.vit.architecture.depth)
            for role in DENSE_LAYERS
        }

    def _with_prefix(self, pixels: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        with contextlib.ExitStack() as undo:
            for attention, prefix in zip(self.attentions, prompt, strict=False):
                attention.prefix = prefix
                undo.callback(delattr, attention, "prefix")
            return self._forward(pixels)

    def _with_lora(self, pixels: torch.Tensor, lora: PyTree) -> torch.Tensor:
        by_block = {role: list(zip(*pair, strict=True)) for role, pair in lora.items()}
        with contextlib.ExitStack() as undo:
            for (block, role), linear in self.linears.items():
                assert linear is not None
                undo.enter_context(linear.register_forward_hook(functools.partial(_add_lora, *by_block[role][block])))
            return self._forward(pixels)

    def _forward(self, pixels: torch.Tensor) -> torch.Tensor:
        normalised = ((pixels / 255 - self.mean) / self.deviation).permute(0, 3, 1, 2)
        output = self.model(normalised.to(self.dtype), **self.options)
        return (output.last_hidden_state[:, 0] if self.is_plain else output.pooler_output).float()

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)
