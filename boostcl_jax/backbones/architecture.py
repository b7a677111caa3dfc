"""The sizes and switches by which one ViT differs from another."""

from typing import NamedTuple


class Architecture(NamedTuple):
    """The shape of a ViT. The defaults are those of the original (Dosovitskiy et al., 2021).

    Attributes:
        dim: The width of a token, and of the features.
        depth: The number of blocks.
        heads: The number of attention heads in a block.
        mlp_dim: The number of hidden units in a block's MLP.
        patch: The side of a patch, in pixels.
        layer_scale: Whether both branches of a block end in a learned scale for each channel (Touvron et al., 2021).
        epsilon: What every LayerNorm adds to the variance.
        tanh_gelu: Whether the activation "gelu" takes its approximate form.
        activation: "gelu", "quick_gelu", "silu" or "relu".
        gated: Whether each activation is multiplied by a second projection. With "silu" this is SwiGLU (Shazeer, 2020).
        registers: The number of learned tokens that belong to no patch and are never read (Darcet et al., 2024).
        rotary_base: The base of rotary position embeddings (Su et al., 2021), which then replace the learned ones.
        input_norm: Whether a LayerNorm comes before the first block.
        pooling: "token" reads a class token. With "attention" there is none, and a learned query reads the patches.
    """

    dim: int
    depth: int
    heads: int
    mlp_dim: int
    patch: int
    layer_scale: bool = False
    epsilon: float = 1e-6
    tanh_gelu: bool = False
    activation: str = "gelu"
    gated: bool = False
    registers: int = 0
    rotary_base: float | None = None
    input_norm: bool = False
    pooling: str = "token"

    @property
    def class_tokens(self) -> int:
        """One, or zero if there is no class token."""
        return int(self.pooling == "token")

    def patches(self, image_size: int) -> int:
        """Returns the number of patches of one image."""
        return (image_size // self.patch) ** 2

    def tokens(self, image_size: int) -> int:
        """Returns the number of tokens of one image, before any prompt."""
        return self.class_tokens + self.registers + self.patches(image_size)
