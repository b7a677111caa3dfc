"""Makes a report fit to be posted in public."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"
VARIABLES = (
    "CUDA_VISIBLE_DEVICES", "JAX_COMPILATION_CACHE_DIR", "JAX_DEFAULT_MATMUL_PRECISION", "JAX_ENABLE_X64",
    "JAX_PLATFORMS", "HF_HUB_OFFLINE", "LD_LIBRARY_PATH", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS",
    "XLA_FLAGS", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE",
)  # fmt: skip
"""The only environment variables that a report shows."""

_SECRET_NAME = re.compile(r"token(?!s|izer)|secret|passw|credential|(?:api|access|private|_)_?key(?!s)", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # a user and password in an address
    r"|(?<=\?)[^\s'\"=]+=[^\s'\"]+"  # a query, which may be a signature
    r"|(?<=Bearer )\S+|\bhf_[A-Za-z0-9]{20,}|\bya29\.[\w.-]+"
)
_SHORTEST = 8  # a shorter value, such as "1", is a switch, and would match all over


def environment() -> dict[str, str]:
    """Returns those of the `VARIABLES` that are set."""
    return {name: os.environ[name] for name in VARIABLES if name in os.environ}


def redact(content: Any, settings: Mapping[str, Any]) -> Any:
    """Returns JSON's kind of content with `~` for the home folder, and without secrets.

    Those are the values of variables and `settings` that are named like one, and what errors quote of a request.
    """
    named = [value for name, value in (*os.environ.items(), *settings.items()) if _SECRET_NAME.search(name)]
    secrets = sorted((text for text in named if isinstance(text, str) and len(text) >= _SHORTEST), key=len)
    home = re.compile(rf"(?<![\w.-]){re.escape(os.path.expanduser('~'))}(?![\w-]|\.\w)")

    def clean(part: Any) -> Any:
        if isinstance(part, Mapping):
            hidden = [key for key, value in part.items() if isinstance(value, str) and _SECRET_NAME.search(key)]
            return {key: HIDDEN if key in hidden else clean(value) for key, value in part.items()}
        if isinstance(part, list | tuple):
            return [clean(value) for value in part]
        if not isinstance(part, str):
            return None if isinstance(part, float) and not math.isfinite(part) else part  # JSON has no NaN
        for secret in reversed(secrets):
            part = part.replace(secret, HIDDEN)
        return home.sub("~", _SECRET_TEXT.sub(HIDDEN, part))

    return clean(content)
