"""Backbone passes in int8: the adapter's own `apply`, translated for ONNX Runtime and given one image a call.

The patch embedding and the first attention are sensitive to rounding, and stay in float32. To change what is rounded
is to change the features by which stored int8 models forget.
"""

import logging
import weakref
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from boostcl_jax.adapters.protocol import Adapter, Inputs
from boostcl_jax.backbones.backbone import Backbone
from boostcl_jax.backbones.vit import Tap
from boostcl_jax.onnx import Untranslatable
from boostcl_jax.onnx.sessions import Program
from boostcl_jax.runtime.arrays import PyTree
from boostcl_jax.storage import program_cache

logger = logging.getLogger(__name__)

MEMORY_LIMIT = 2**30  # bytes of programs for one backbone, beyond which the one that was used longest ago goes


class _HeldProgram(NamedTuple):
    signature: tuple  # the adapter, the taps, and the shapes of all arrays
    merged: list[np.ndarray]  # the state that is part of the program's weights
    program: Program | None
    size: int


_held_programs = weakref.WeakKeyDictionary[Backbone, tuple[_HeldProgram, ...]]()


def encode(
    backbone: Backbone, taps: tuple[Tap, ...], adapter: Adapter, state: PyTree, inputs: Inputs, count: int
) -> Float[np.ndarray, "n dim"] | None:
    """Returns the features of the first `count` inputs, or None if the adapter has no translation."""
    state = jax.tree.map(np.asarray, state)
    # A state of prompts is fed to each call. One that changes the weights is merged into them, and so into the program.
    merged, fed = (None, state) if _takes_state_as_input(adapter) else (state, None)
    calls = [(fed, jax.tree.map(lambda array, row=row: array[row : row + 1], inputs)) for row in range(count)]
    program = _find_or_build_program(backbone, taps, adapter, merged, calls[0])
    if program is None:
        return None
    return np.concatenate(program([_name_inputs(call) for call in calls]))


def _find_or_build_program(
    backbone: Backbone, taps: tuple[Tap, ...], adapter: Adapter, merged: PyTree, call: PyTree
) -> Program | None:
    leaves, structure = jax.tree.flatten((merged, call))
    signature = adapter, taps, structure, [np.shape(leaf) for leaf in leaves]
    arrays = jax.tree.leaves(merged)
    held = _held_programs.get(backbone, ())
    matches = (old for old in held if old.signature == signature and all(map(np.array_equal, old.merged, arrays)))
    found = next(matches, None)
    if found is None:
        try:
            model = _translate(backbone, taps, adapter, merged, call, signature)
            program = Program(model)
        except Untranslatable as error:
            logger.warning("int8 does not apply to %s, which encodes in float32. %s", type(adapter).__name__, error)
            program, model = None, b""
        size = len(model) + sum(array.nbytes for array in arrays)
        found = _HeldProgram(signature, [array.copy() for array in arrays], program, size)
    others = [old for old in held if old is not found]
    fits = np.cumsum([old.size for old in others]) <= MEMORY_LIMIT
    _held_programs[backbone] = (found, *others[: fits.sum()])
    return found.program


def _translate(
    backbone: Backbone, taps: tuple[Tap, ...], adapter: Adapter, merged: PyTree, call: PyTree, signature: tuple
) -> bytes:
    vit, as_input = backbone.vit.clone(taps=taps), _takes_state_as_input(adapter)

    def features(constants: PyTree, call: PyTree) -> jax.Array:
        (weights, merged), (fed, inputs) = constants, call
        return adapter.apply(fed if as_input else merged, vit, weights, inputs).features

    def build() -> bytes:
        from boostcl_jax.onnx.translation import translate  # slow to import, and not needed for a cached model

        logger.info("Rounding %s to int8, for the passes without gradients.", backbone.name)
        return translate(features, (backbone.params, merged), call, int8=True)

    is_ours = type(adapter).__module__.startswith("boostcl_jax.")  # another's `repr` may not say all that it does
    if as_input and is_ours:
        return program_cache.cached([backbone.identity, repr(signature)], build)
    return build()


def _takes_state_as_input(adapter: Adapter) -> bool:
    return getattr(adapter, "keeps_weights", False)  # an adapter need not inherit from the protocol


def _name_inputs(call: PyTree) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves(call)
    return {str(number): np.asarray(leaf, jax.dtypes.result_type(leaf)) for number, leaf in enumerate(leaves)}
