"""The package, with the shipped configs inside it."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
ONNX = ["onnx>=1.16", "onnxruntime>=1.22"]

setup(
    name="boostcl_jax",
    version=re.findall(r'__version__ = "(.+)"', (ROOT / "boostcl_jax" / "__init__.py").read_text())[0],
    description="Class-incremental image classification on pretrained vision transformers, in JAX",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["boostcl_jax*"]), "boostcl_jax.configs"],
    package_dir={"boostcl_jax": "boostcl_jax", "boostcl_jax.configs": "configs"},
    package_data={
        "boostcl_jax": [
            "py.typed",
            "report/published.toml",
            *(f"labelling/review.{kind}" for kind in ("html", "css", "js")),
        ]
    },
    entry_points={"console_scripts": ["boostcl = boostcl_jax.cli.main:run"]},
    install_requires=[
        "absl-py",
        "beautifulsoup4",  # for its UnicodeDammit, which decodes a table's text
        "diskcache>=5.6",
        "etils[epath]",
        "filelock",
        "flax>=0.12",
        "huggingface_hub",
        "humanize",
        "imagecodecs",
        "importlib_resources",  # tensorflow-datasets needs it and does not say so
        "jax>=0.10,!=0.10.2",  # whose compiler for CPUs gives wrong sums of squares of some products (jax #39103)
        "jaxlib!=0.10.2",
        "jaxtyping",
        "matplotlib",
        "ml-collections>=1.1",
        "msgspec>=0.18",
        "numpy>=2",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "packaging",
        "pandas>=2.2",
        "pillow>=12",
        "psutil",
        "pyarrow",
        "python-calamine",
        "safetensors",
        "scikit-learn>=1.6",
        "scipy",
        "tabulate",
        "tensorboardX",
        "tensorflow-datasets>=4.9.10",
        "tensorstore",
        "tifffile",
        "tqdm",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],
        "tpu": ["jax[tpu]", "gcsfs", "tensorflow-cpu", "opencv-python-headless"],
        "gcs": ["gcsfs"],
        "heic": ["pillow-heif"],
        "onnx": ONNX,
        "openvino": ["openvino"],  # a peer in `boostcl bench backbone`, and no more
        "tfds": ["tensorflow", "opencv-python-headless"],
        "torch": ["torch>=2.6", "transformers"],
        "testing": ["pytest"],
        "dev": [
            *ONNX,
            "beartype",
            "build",
            "fastapi",
            "gcsfs",
            "hypothesis",
            "import-linter",
            "mkdocs<2",
            "mkdocstrings-python",
            "mypy",
            "openpyxl",
            "pillow-heif",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=70.1",
        ],
    },
)
