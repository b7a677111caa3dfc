"""ONNX Runtime, set up to take one image on each core."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from boostcl_jax.onnx import Untranslatable
from boostcl_jax.runtime.devices import cores

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read once, on import

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures


def open_session(model: bytes | str, threads: int = 0) -> onnxruntime.InferenceSession:
    """Returns a session on the CPU for a model's content or path. With 0 `threads`, a call uses every core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    onnxruntime.disable_telemetry_events()  # Windows' own, which the variable does not reach
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Program:
    """An ONNX model of one output, for many calls at once.

    Each call has a core to itself. That is faster than sharing out every operation, and a result then depends neither
    on the other calls nor on the number of cores.
    """

    def __init__(self, model: bytes) -> None:
        try:
            self._session = open_session(model, threads=1)
        except (failures.InvalidGraph, failures.NotImplemented) as error:  # such as an operator on a type that it lacks
            raise Untranslatable(f"ONNX Runtime does not take its translation: {error}") from error

    def __call__(self, calls: Sequence[Mapping[str, np.ndarray]]) -> list[np.ndarray]:
        """Returns the output for each of these sets of inputs."""
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(lambda inputs: self._session.run(None, inputs)[0], calls))
