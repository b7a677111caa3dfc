"""Features of images under an adapted backbone, computed by all devices of all hosts."""

import contextlib
import functools
import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from boostcl_jax import onnx
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.vit import Tap
from boostcl_jax.errors import NumericalError
from boostcl_jax.features import passes
from boostcl_jax.images.decoding import ImageLike
from boostcl_jax.images.loader import load_views
from boostcl_jax.images.reading import AUTO, Reading
from boostcl_jax.images.views import Crop
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, PyTree, padded
from boostcl_jax.runtime.context import ByRow, Cache, Context

IN_FLIGHT = 2  # batches that are queued behind the one whose features are read, so that an accelerator never idles


@dataclass(frozen=True)
class Encoder:
    """A backbone under an adapter, for passes without gradients.

    Attributes:
        backbone: The pretrained ViT.
        adapter: What fits it to the tasks.
        crop: The central share of an image's shorter side that is kept.
        with_frozen: Whether the pretrained backbone's features come before the adapted ones, in a pass of their own.
        taps: Further places at which the same pass is read. The last class token always ends the features.
        pipeline: Whether the "host" or the "device" makes an image's view, in training too. With "auto" it is an
            accelerator if there is one. The views are the same.
        precise: Whether an accelerator takes float32 products in full, instead of in TF32 or bfloat16.
        fit: How a picture that is not square meets the backbone: "crop", "squash" or "pad".
        reading: How an image's samples become 8-bit RGB.
    """

    backbone: Backbone
    adapter: Adapter
    crop: float = 1.0
    with_frozen: bool = False
    taps: tuple[Tap, ...] = ()
    pipeline: str = "auto"
    precise: bool = False
    fit: str = "crop"
    reading: Reading = AUTO

    def __post_init__(self) -> None:
        if self.backbone.int8:
            onnx.require("The backbone's dtype int8")

    @property
    def dim(self) -> int:
        """The width of its features."""
        return self.backbone.dim * (1 + len(self.taps)) * (1 + self.with_frozen)

    @property
    def view(self) -> Crop:
        """What the backbone sees of an image, outside training."""
        return Crop(self.backbone.image_size, self.crop, fit=self.fit, reading=self.reading)

    @property
    def renders(self) -> bool:
        """Whether the devices make the views. On a CPU that would only move the work between the same cores."""
        return not devices.on_cpu() if self.pipeline == "auto" else self.pipeline == "device"

    @property
    def arithmetic(self) -> str:
        """The backbone's dtype as it runs here. Where it is equal, an image gets equal features, up to float rounding.

        Rounding to int8 enlarges a float's last bit to a few percent of the features, and that bit differs between
        kinds of CPU and versions of ONNX Runtime. So int8 is followed by the digest of a fixed image's features.
        """
        if not self.backbone.int8:
            return jnp.dtype(self.backbone.vit.dtype).name
        side, frozen = self.backbone.image_size, Encoder(self.backbone, Frozen(), taps=self.taps)
        probe = Inputs(np.random.RandomState(0).randint(0, 256, (1, side, side, 3), np.uint8), np.zeros(1, np.int32))
        features = frozen.encode(None, probe, 1, devices.Layout(1, 1, 1))
        return f"int8-{hashlib.sha256(features.tobytes()).hexdigest()[:12]}"

    def repeatable(self) -> "Encoder":
        """Returns the encoder in true float32, whose features any machine computes alike. One in int8 stays in int8."""
        return replace(self, backbone=self.backbone.in_float32, precise=not devices.on_cpu())

    def __call__(
        self,
        state: PyTree,
        images: Sequence[ImageLike],
        rows: Int[np.ndarray, " n"],
        tasks: Int[np.ndarray, " n"],
        context: Context,
        queries: Float[np.ndarray, "n query"] | None = None,
    ) -> Float[np.ndarray, "n dim"]:
        """Returns the features of `images[rows]`, each under its own task. Every host gets them all."""
        return PreparedEncoder(self, state)(images, rows, tasks, context, queries)

    def encode(self, state: PyTree, inputs: Inputs, count: int, layout: devices.Layout) -> Float[np.ndarray, "n dim"]:
        """Returns the features of the first `count` of `layout.rows` inputs, computed on this host's devices."""
        return self.enqueue(state, inputs, count, layout)()

    def encode_stream(
        self, state: PyTree, batches: Iterable[tuple[Inputs, int]], layout: devices.Layout
    ) -> Iterator[Float[np.ndarray, "n dim"]]:
        """Yields `encode` of each batch and its count, while the devices already work on the next ones."""
        queue = deque[Callable[[], np.ndarray]]()
        for inputs, count in batches:
            queue.append(self.enqueue(state, inputs, count, layout))
            if len(queue) > IN_FLIGHT:
                yield queue.popleft()()
        yield from (fetch() for fetch in queue)

    def enqueue(self, state: PyTree, inputs: Inputs, count: int, layout: devices.Layout) -> Callable[[], np.ndarray]:
        """Begins `encode`, and returns a function that waits for its result. Every pass without gradients ends here."""
        parts = [self._run(Frozen(), None, inputs, count, layout)] if self.with_frozen else []
        parts.append(self._run(self.adapter, state, inputs, count, layout))
        return lambda: np.hstack([np.asarray(part).reshape(-1, part.shape[-1])[:count] for part in parts])

    def _run(self, adapter: Adapter, state: PyTree, inputs: Inputs, count: int, layout: devices.Layout) -> Array:
        if self.backbone.int8 and count:
            from boostcl_jax.features import quantised  # which needs an extra

            features = quantised.encode(self.backbone, self.taps, adapter, state, inputs, count)
            if features is not None:
                return features
        stacked = jax.tree.map(lambda x: x.reshape(layout.steps, -1, *x.shape[1:]), inputs)
        steps, vit = -(-count // (layout.devices * layout.micro)), self.backbone.vit.clone(taps=self.taps)
        with jax.default_matmul_precision("highest") if self.precise else contextlib.nullcontext():
            encoded = passes.jit_encode()(vit, adapter, self.backbone.weights, state, stacked, steps)
        return jax.copy_to_host_async(encoded)


class PreparedEncoder:
    """An encoder with one state of its adapter, each part of which goes to the devices only once."""

    def __init__(self, encoder: Encoder, state: PyTree) -> None:
        self.encoder, self._state, self._placed = encoder, state, dict[int, PyTree]()

    def __call__(
        self,
        images: Sequence[ImageLike],
        rows: Int[np.ndarray, " n"],
        tasks: Int[np.ndarray, " n"],
        context: Context,
        queries: Float[np.ndarray, "n query"] | None = None,
    ) -> Float[np.ndarray, "n dim"]:
        """Returns the features of `images[rows]`, each under its own task. Every host gets them all."""
        context.hosts.require_same("which images to encode under which task", rows.astype(int), tasks.astype(int))
        features, parts = np.zeros((len(rows), self.encoder.dim), np.float32), self.encoder.adapter.parts(tasks)
        for part in np.unique(parts).tolist():
            own = parts == part
            asked = None if queries is None else queries[own]
            features[own] = self._encode_images(self._place_part(part), images, rows[own], tasks[own], context, asked)
        if not np.isfinite(features).all():
            raise NumericalError(f"The backbone {self.encoder.backbone.name} gave features that are NaN or infinite.")
        return features

    def _place_part(self, part: int) -> PyTree:
        if part not in self._placed:
            self._placed[part] = devices.replicate(self.encoder.adapter.only(self._state, part))
        return self._placed[part]

    def _encode_images(
        self,
        state: PyTree,
        images: Sequence[ImageLike],
        rows: np.ndarray,
        tasks: np.ndarray,
        context: Context,
        queries: np.ndarray | None,
    ) -> np.ndarray:
        encoder, backbone, hosts = self.encoder, self.encoder.backbone, context.hosts
        layout, view = devices.inference_layout(backbone.tokens), encoder.view
        if backbone.int8:  # a batch is shared among all cores, which may far outnumber the devices
            layout = layout._replace(steps=layout.steps * -(-devices.cores() // layout.devices))
        if len(images) <= layout.devices:  # one more compilation, so that a lone image does not cost a whole batch
            layout = layout._replace(steps=1, micro=1)
        encode = _share_passes(encoder, state, layout, context.cache)
        mine = np.arange(len(rows))[hosts.share_of]
        needs_host_pixels = backbone.int8 or context.cache
        on_device = encoder.renders and len(images) > layout.devices and not needs_host_pixels
        stream = load_views(images, rows[mine], view, layout.rows, on_device=on_device)

        def make_batches() -> Iterator[tuple[Inputs, int]]:
            for number, (pixels, count) in enumerate(stream):
                block = padded(mine[number * layout.rows :][: layout.rows], layout.rows)
                yield Inputs(pixels, tasks[block], None if queries is None else queries[block]), count

        if devices.on_cpu() or context.cache:  # a CPU's cores are busy either way, and a cache needs each result
            encoded: Iterator[np.ndarray] = itertools.starmap(encode, make_batches())
        else:
            encoded = encoder.encode_stream(state, make_batches(), layout)
        found = [np.zeros((0, encoder.dim), np.float32)]
        with context.monitor.bar("features", len(rows)) as bar:
            for features in encoded:
                found.append(features)
                bar.update(min(len(features) * hosts.count, len(rows) - bar.n))
        return hosts.gather_shares(np.concatenate(found), len(rows))


def _share_passes(encoder: Encoder, state: PyTree, layout: devices.Layout, cache: Cache | None) -> ByRow:
    """Returns the encoder's `encode`, which takes from the cache each pass that any run has made before."""
    encode = functools.partial(encoder.encode, state, layout=layout)
    if not cache:
        return encode
    if encoder.with_frozen:
        adapted = replace(encoder, with_frozen=False)
        frozen = replace(adapted, adapter=Frozen())
        both = _share_passes(frozen, None, layout, cache), _share_passes(adapted, state, layout, cache)
        return lambda inputs, count: np.hstack([one(inputs, count) for one in both])
    shared = cache.rows([(encoder.backbone.identity, encoder.taps, encoder.adapter, encoder.precise), state], encode)
    if encoder.adapter == Frozen():  # which reads no task, so runs with another order of the classes share its passes
        return lambda inputs, count: shared(inputs._replace(tasks=np.zeros_like(inputs.tasks)), count)
    return shared
