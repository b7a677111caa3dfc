"""What a user would deploy without this library: ONNX Runtime and OpenVINO on PyTorch's plain export."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from boostcl_jax.onnx.sessions import Program

Forward = Callable[[np.ndarray], np.ndarray]
"""From a batch of uint8 images to their features. Each engine takes one image on each core, as is fastest."""


def onnx_runtime(file: Path) -> Forward:
    """Returns the forward pass of an ONNX file, whose input is one image named `pixels`."""
    program = Program(file.read_bytes())
    return lambda pixels: np.concatenate(program([{"pixels": image[None]} for image in pixels]))


def onnx_runtime_int8(file: Path) -> Forward:
    """Returns the same after ONNX Runtime's own dynamic quantisation of the products, by channel."""
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # it reports every tensor to the root logger
    try:
        quantize_dynamic(file, rounded := file.with_stem("int8"), op_types_to_quantize=["MatMul"], per_channel=True)
    finally:
        logging.disable(logging.NOTSET)
    return onnx_runtime(rounded)


def openvino(file: Path, dtype: str) -> Forward:
    """Returns the same in OpenVINO, in "float32" or "bfloat16"."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # its converter sends telemetry
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[dtype],
    }
    queue = openvino.AsyncInferQueue(core.compile_model(core.read_model(file.read_bytes()), "CPU", settings))

    def forward(pixels: np.ndarray) -> np.ndarray:
        found: dict[int, np.ndarray] = {}
        queue.set_callback(lambda request, row: found.update({row: request.get_output_tensor().data.copy()}))
        for row, image in enumerate(pixels):
            queue.start_async(image[None], row)
        queue.wait_all()
        return np.concatenate([found[row] for row in range(len(pixels))])

    return forward
