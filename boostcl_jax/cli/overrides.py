"""The `--config.KEY=VALUE` flags, as `ml_collections.config_flags` parses them."""

import itertools
import keyword
from collections.abc import Sequence
from typing import Any

from boostcl_jax.errors import UserError

PREFIX = "--config."


def split_overrides(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the overrides by dotted key, and the words that are left.

    The values stay text. Which keys exist depends on the method, which may be a plugin's or a stored model's, so
    `config.updated` checks them later, as it does a Python caller's.
    """
    keys = [word.removeprefix(PREFIX).partition("=")[0] for word in argv if word.startswith(PREFIX)]
    if not keys:
        return {}, list(argv)
    for word, following in itertools.pairwise([*argv, "--"]):
        if word.startswith(PREFIX) and "=" not in word and following.startswith("--"):
            raise UserError(f"{word} needs a value: {word}=VALUE.")

    from absl import flags  # only here, so that `--help` and `predict` do not wait for it
    from ml_collections import ConfigDict, config_flags

    parsed = flags.FlagValues()
    try:
        for key in dict.fromkeys(keys):
            names = key.split(".")
            if any(keyword.iskeyword(name) or hasattr(ConfigDict, name) for name in names):
                flags.DEFINE_string(f"config.{key}", "", "", parsed)  # config_flags reads a key as Python code
                continue
            blank: Any = ""
            for name in reversed(names):
                blank = ConfigDict({name: blank})
            config_flags.DEFINE_config_dict("config", blank, flag_values=parsed, sys_argv=[PREFIX + key])
            del parsed.config  # `--config NAME` is left to the command, which may take none
    except (ValueError, LookupError, flags.Error) as error:
        raise UserError(f"There is no config key {key}.") from error
    try:
        _, *rest = parsed(["boostcl", *argv], known_only=True)
    except flags.Error as error:
        raise UserError(str(error)) from error
    return {key: getattr(parsed, f"config.{key}") for key in keys}, rest
