"""The one gradient loop, pmapped over all devices of all hosts. It takes a loss and knows no method."""

import functools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, Float
from tqdm import tqdm

from boostcl_jax.errors import NumericalError
from boostcl_jax.images.threads import prefetch
from boostcl_jax.optimisation.optimiser import Optimiser
from boostcl_jax.runtime import devices
from boostcl_jax.runtime.arrays import Array, PyTree, padded
from boostcl_jax.runtime.context import Context
from boostcl_jax.runtime.hosts import Hosts

Batch = tuple[PyTree, Bool[np.ndarray, " rows"]]
"""This host's rows of examples, and a mask that is False for padding."""

LAG = 2
"""A step's loss is read when this many later steps are queued, so that the devices never wait for the host."""


class Loss(Protocol):
    """Hashable: equal ones share a compiled step. `params` is a dict of parts; `frozen` is read and not trained."""

    @property
    def coupled(self) -> bool:
        """Whether an example's loss depends on the others. If so, `score` sees the whole global batch."""
        return False

    def encode(self, params: PyTree, frozen: PyTree, examples: PyTree) -> PyTree:
        """The costly part, in which examples are independent."""
        return examples

    def score(
        self, params: PyTree, frozen: PyTree, encoded: PyTree, mask: jax.Array
    ) -> tuple[Float[jax.Array, " batch"], PyTree]:
        """Each example's loss, and anything else whose mean `follow` wants."""

    def follow(self, params: PyTree, means: PyTree, done: Array) -> PyTree:
        """What changes after a step other than by gradient."""
        return params


class ScheduleValues(NamedTuple):
    """The scheduled values. They are arguments of the step, so that tasks of all lengths share it."""

    done: Float[Array, ""]
    factor: Float[Array, ""]
    decay: Float[Array, ""]

    @classmethod
    def at(cls, done: float, optimiser: Optimiser) -> "ScheduleValues":
        """Returns the values when this share of the loop is done."""
        return cls(*np.array([done, optimiser.factor(done), optimiser.decay(done)], np.float32))


@dataclass(frozen=True)
class Loop:
    """The examples that `fit` goes through."""

    name: str
    epochs: int
    examples: int  # in an epoch
    batch_size: int  # over all hosts
    layout: devices.Layout
    epoch: Callable[[int], Iterator[Batch]]  # by number; it is called on a thread of its own

    @property
    def per_epoch(self) -> int:
        """The steps of an epoch."""
        return -(-self.examples // self.batch_size)


class _Queued(NamedTuple):
    """A step that the devices may not have finished."""

    number: int  # over all epochs
    loss: jax.Array
    carry: PyTree | None  # if it is to be saved


def fit(loss: Loss, params: PyTree, frozen: PyTree, optimiser: Optimiser, loop: Loop, context: Context) -> PyTree:
    """Minimises the mean of a loss. The result does not depend on the devices and hosts beyond rounding.

    Args:
        loss: What is minimised.
        params: The starting parameters, as a dict of parts. The optimiser has a rate for each part.
        frozen: What the loss reads and does not train.
        optimiser: How gradients become updates.
        loop: The batches.
        context: Its monitor gets each step's loss, and its progress each finished epoch, both `LAG` steps late.

    Returns:
        The trained parameters, on the host.

    Raises:
        NumericalError: The loss or a parameter is not finite.
    """
    step = make_step(loss, optimiser)  # type: ignore[arg-type]  # mypy cannot see that frozen dataclasses hash
    frozen = devices.replicate(frozen)
    first, carry = 0, (params, optimiser.direction().init(params))
    if context.progress:
        first, carry = context.progress.restore(loop.name, carry)
    carry, queue = devices.replicate(carry), deque[_Queued]()

    with (
        context.monitor.bar(loop.name, (loop.epochs - first) * loop.examples) as bar,
        closing(send_batches(loop, first)) as batches,
    ):
        for number, batch in enumerate(batches, first * loop.per_epoch):
            scheduled = ScheduleValues.at(number / (loop.epochs * loop.per_epoch), optimiser)
            carry, mean = step(carry, frozen, scheduled, batch)
            is_saved = context.progress and (number + 1) % loop.per_epoch == 0
            queue.append(_Queued(number, *jax.copy_to_host_async((mean, carry if is_saved else None))))
            if len(queue) > LAG:
                _report(queue.popleft(), loop, context, bar)
        for queued in queue:
            _report(queued, loop, context, bar)
    return jax.device_get(carry[0])


def send_batches(loop: Loop, first: int = 0) -> Generator[PyTree, None, None]:
    """Yields the stacked batches from epoch `first` on. A thread makes each and sends it to the devices beforehand."""
    batches = (batch for number in range(first, loop.epochs) for batch in loop.epoch(number))
    return prefetch(devices.split(stack_batch(batch, loop.layout)) for batch in batches)


def _report(step: _Queued, loop: Loop, context: Context, bar: tqdm) -> None:
    """Waits for a step. Steps come in order, so no epoch is saved before all of its losses have proved finite."""
    epoch, index = divmod(step.number, loop.per_epoch)
    value = float(step.loss)
    if not math.isfinite(value):
        raise NumericalError(f"The loss became NaN in epoch {epoch + 1} of {loop.name}. Try a lower learning rate.")
    context.monitor.step(f"{loop.name}/loss", value, step.number)
    bar.set_postfix(loss=f"{value:.3f}", refresh=False)
    bar.update(min(loop.batch_size, loop.examples - index * loop.batch_size))
    if context.progress and step.carry is not None:
        context.progress.save(loop.name, epoch + 1, jax.device_get(step.carry))


def share_of(examples: PyTree, layout: devices.Layout, hosts: Hosts) -> Batch:
    """This host's rows of a global batch that every host holds."""
    mask = np.ones(len(jax.tree.leaves(examples)[0]), bool)
    mine = slice(hosts.index * layout.rows, (hosts.index + 1) * layout.rows)
    return jax.tree.map(lambda rows: padded(rows[mine], layout.rows), (examples, mask))


def stack_batch(batch: Batch, layout: devices.Layout) -> PyTree:
    """Returns a batch with its rows cut into devices, steps and micro-batches."""
    return jax.tree.map(lambda rows: rows.reshape(*layout, *rows.shape[1:]), batch)


@functools.lru_cache(maxsize=32)
def make_step(loss: Loss, optimiser: Optimiser) -> Callable[..., tuple[PyTree, jax.Array]]:
    """Returns the compiled step: (carry, frozen, scheduled values, stacked batch) to (carry, mean loss)."""

    def step(carry: PyTree, frozen: PyTree, scheduled: ScheduleValues, batch: PyTree) -> tuple[PyTree, jax.Array]:
        params, optimiser_state = carry
        differentiate = _sum_whole_batch if loss.coupled else _sum_micro_batches
        sums = differentiate(loss, params, frozen, batch)
        sums, count = jax.lax.psum((sums, batch[1].sum(dtype=jnp.float32)), devices.AXIS)
        (value, means), gradient = optax.tree.scale(1 / count, sums)
        updates, optimiser_state = optimiser.direction(scheduled.decay).update(gradient, optimiser_state, params)
        params = {
            part: optax.tree.add_scale(params[part], -scheduled.factor * optimiser.rate(part), updates[part])
            for part in params
        }
        # A gradient can be NaN where its loss is not, and must not reach a checkpoint either.
        value = jnp.where(jnp.isfinite(optax.tree.sum(params)), value, jnp.nan)
        return (loss.follow(params, means, scheduled.done), optimiser_state), value

    return jax.pmap(step, devices.AXIS, in_axes=(None, None, None, 0), out_axes=None)


def _sum_micro_batches(loss: Loss, params: PyTree, frozen: PyTree, batch: PyTree) -> PyTree:
    """This device's summed loss and gradient, one micro-batch at a time."""

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    @functools.partial(jax.value_and_grad, has_aux=True)
    def sum_losses(params: PyTree, examples: PyTree, mask: jax.Array) -> PyTree:
        return _masked_sum(loss.score(params, frozen, loss.encode(params, frozen, examples), mask), mask)

    zeros = optax.tree.zeros_like(sum_losses.eval_shape(params, *jax.tree.map(lambda x: x[0], batch)))
    return jax.lax.scan(lambda sums, micro: (optax.tree.add(sums, sum_losses(params, *micro)), None), zeros, batch)[0]


def _sum_whole_batch(loss: Loss, params: PyTree, frozen: PyTree, batch: PyTree) -> PyTree:
    """This device's part of the same, for a coupled loss. Several micro-batches cost a second forward pass."""
    examples, mask = batch

    def sum_losses(params: PyTree) -> PyTree:
        encode = functools.partial(loss.encode, params, frozen)
        encoded = jax.lax.map(jax.checkpoint(encode) if len(mask) > 1 else encode, examples)
        gathered = jax.lax.all_gather((encoded, mask), devices.AXIS)
        encoded, everyone = jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:]), gathered)
        sums = _masked_sum(loss.score(params, frozen, encoded, everyone), everyone)
        return optax.tree.scale(1 / jax.lax.axis_size(devices.AXIS), sums)

    return jax.value_and_grad(sum_losses, has_aux=True)(params)


def _masked_sum(tree: PyTree, mask: jax.Array) -> PyTree:
    return jax.tree.map(lambda x: jnp.sum(x.T, axis=-1, where=mask).T, tree)
