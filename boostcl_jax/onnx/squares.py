"""The entrance of a model that sees whole pictures: it takes a square of any side, and refuses any other shape.

Clients that were written for models that crop would silently drop a picture's ends. `describe` makes them hand over a
square picture whole, and any other in a shape that is refused.
"""

import numpy as np

from boostcl_jax.onnx.graph import Graph, element_type

_REFUSAL = "This model sees the whole picture. Squash or pad it to a square, as 'fit' says, and do not crop it"


def describe(whole_side: int) -> dict[str, str]:
    """Returns the `image_size` and `crop` with which a cropping client scales to `whole_side`, and cuts one more."""
    return {"image_size": str(whole_side + 1), "crop": str((whole_side + 1) / whole_side)}


def admit_squares(graph: Graph, images: str, whole_side: int, side: int) -> str:
    """Adds the nodes that resize a batch of squares to `whole_side`, as Pillow would, and keep the central `side`."""
    square = graph("Gather", graph("Shape", images), [0, 1, 1, 3])
    checked = graph("Reshape", images, square)
    graph.rename_last(_REFUSAL)  # which ONNX Runtime's error quotes
    planes = graph("Cast", graph("Transpose", checked, perm=[0, 3, 1, 2]), to=element_type(np.float32))
    bicubic = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    shape = graph("Concat", graph("Shape", images, end=1), [3, whole_side, whole_side], axis=0)
    resized = graph("Resize", planes, "", "", shape, **bicubic)
    start = round((whole_side - side) / 2)
    centre = graph("Slice", resized, [start, start], [start + side, start + side], [2, 3])
    levels = graph("Round", graph("Clip", centre, np.float32(0), np.float32(255)))
    return graph("Transpose", graph("Cast", levels, to=element_type(np.uint8)), perm=[0, 2, 3, 1])
