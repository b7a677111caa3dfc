"""How gradients become updates."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import optax

from boostcl_jax.runtime.arrays import Array

SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda done, drop: 1.0,
    "cosine": lambda done, drop: (1 + math.cos(math.pi * done)) / 2,
    "quarter-cosine": lambda done, drop: math.cos(0.495 * math.pi * done),  # CODA-Prompt's
    "step": lambda done, drop: 1.0 if done < drop else 0.1,
}


@dataclass(frozen=True)
class Optimiser:
    """An optimiser with its schedule. Times are shares of the whole loop, so one serves tasks of any length.

    Attributes:
        adapter_rate: The learning rate of a prompt or an adapter.
        head_rate: The learning rate of the layers on top.
        schedule: One of `SCHEDULES`.
        clip: The gradient's largest global norm. With 0 it is left alone.
        kind: "adam", "adamw", or "sgd" with a momentum of 0.9.
        weight_decay: The decay at the start.
        final_weight_decay: The decay at the end, which is reached along a cosine. None keeps it constant.
        warmup: The time over which the rates rise linearly from zero.
        drop: The time at which the "step" schedule falls to a tenth.
        epochs: The loop's epochs, if the schedule is to advance once in each, as the published PyTorch code has it.
            With 0 it advances at every step, which a warm-up always does.
    """

    adapter_rate: float
    head_rate: float
    schedule: str = "cosine"
    clip: float = 1.0
    kind: str = "adam"
    weight_decay: float = 0.0
    final_weight_decay: float | None = None
    warmup: float = 0.0
    drop: float = 0.8
    epochs: int = 0

    def rate(self, part: str) -> float:
        """The rate of a top-level entry of the parameters. A teacher only follows its student."""
        return {"adapter": self.adapter_rate, "teacher": 0.0}.get(part, self.head_rate)

    def factor(self, done: float) -> float:
        """Returns what the rates are multiplied by at this time."""
        if done < self.warmup:
            return done / self.warmup
        if self.epochs:
            done = max(self._hold_for_epoch(done), self.warmup)
        return SCHEDULES[self.schedule]((done - self.warmup) / (1 - self.warmup), self.drop)

    def decay(self, done: float) -> float:
        """Returns the weight decay at this time."""
        final = self.weight_decay if self.final_weight_decay is None else self.final_weight_decay
        return final + (self.weight_decay - final) * SCHEDULES["cosine"](done, self.drop)

    def direction(self, decay: Array | float = 0.0) -> optax.GradientTransformation:
        """From the gradient to what is subtracted from the parameters at a rate of 1."""
        steps = [optax.add_decayed_weights(decay), optax.trace(0.9) if self.kind == "sgd" else optax.scale_by_adam()]
        clip = optax.clip_by_global_norm(self.clip) if self.clip else optax.identity()
        return optax.chain(clip, *(steps[::-1] if self.kind == "adamw" else steps))

    def _hold_for_epoch(self, done: float) -> float:
        """The time at which the schedule stands throughout the current epoch."""
        epoch = math.floor(round(done * self.epochs, 9))
        if self.schedule == "quarter-cosine":  # CODA-Prompt's scheduler counts to the last epoch, and lags by one
            return max(epoch - 1, 0) / max(self.epochs - 1, 1)
        return epoch / self.epochs
