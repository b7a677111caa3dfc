"""How a config is made, loaded, changed and checked."""

import contextlib
import difflib
import inspect
import logging
import math
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from boostcl_jax import methods
from boostcl_jax.backbones import files
from boostcl_jax.defaults import DEFAULT_METHOD, KEYS, OPERATIONAL, Key
from boostcl_jax.errors import UserError

logger = logging.getLogger(__name__)

Values = Mapping[str, Any]
"""Config values by dotted key, such as {"head.views": 4}."""


def keys_of(method: str) -> dict[str, Key]:
    """Returns every key of a method's config: those that all methods have, and its recipes' own."""
    keys = dict(KEYS)
    for name in methods.lineage(method):
        for key, value in methods.recipe(name).keys.items():
            # A key cannot also be a section, as "head" would be.
            taken = [other for other in keys if f"{other}.".startswith(f"{key}.") or key.startswith(f"{other}.")]
            if taken:
                raise UserError(f"The method {name} declares the key {key}, but there is {taken[0]} already.")
            keys[key] = value if isinstance(value, Key) else Key(value)
    return keys


def defaults(method: str = DEFAULT_METHOD) -> ConfigDict:
    """Returns a locked config with the method's small-data defaults."""
    return for_method(blank(method), {name: methods.recipe(name).defaults for name in methods.lineage(method)})


def blank(method: str) -> ConfigDict:
    """Returns a locked config in which no key has a value that is special to the method."""
    values = {name: placeholder(key.optional) if key.optional else key.default for name, key in keys_of(method).items()}
    return ConfigDict(unflatten_dict(values | {"method": method}, sep=".")).lock()


def for_method(config: ConfigDict, by_method: Mapping[str, Values]) -> ConfigDict:
    """Applies the entries for the config's method in place, after those for its parents."""
    for name in methods.lineage(config.method):
        updated(config, by_method.get(name, {}))
    return config


def updated(config: ConfigDict, values: Values) -> ConfigDict:
    """Sets keys in place, and returns the config. Text is read as the key's type, as it is on the command line.

    Raises:
        UserError: There is no such key, or it does not take the value.
    """
    keys = keys_of(config.method)
    for name, value in values.items():
        if name not in keys:
            close = difflib.get_close_matches(str(name), keys, n=1)
            raise UserError(f"There is no config key {name}." + (f" Did you mean {close[0]}?" if close else ""))
        converted = _convert(name, keys[name], value)
        _check_limits(name, keys[name], converted)
        config.update_from_flattened_dict({name: converted})
    return config


def resolved(config: ConfigDict, overrides: Values) -> ConfigDict:
    """Returns `config`, changed in place, with the user's overrides, and then with what the method fixes."""
    updated(config, overrides)
    for name, value in methods.recipe(config.method).fixed.items():
        if name in overrides and config[name] != value:
            logger.warning("%s is %s by the definition of %s; the override has no effect.", name, value, config.method)
        updated(config, {name: value})
    if config.prompt.top > config.prompt.pool:
        raise UserError(f"prompt.top is {config.prompt.top}, but prompt.pool holds only {config.prompt.pool} prompts.")
    for name in ("backbone.name", "first_backbone.name"):  # a model must open from any working directory
        if config[name] and files.is_local(config[name]):
            updated(config, {name: str(Path(config[name]).expanduser().absolute())})
    return config


def from_dict(stored: Mapping[str, Any]) -> ConfigDict:
    """Returns a config from its `to_dict`.

    A key that it lacks is newer than it, and takes the plain default, which must keep the earlier behaviour.
    """
    return updated(blank(stored.get("method", DEFAULT_METHOD)), flatten(stored))


def completed(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Returns a checked copy of a user's config, with its method's defaults for the keys that it lacks."""
    values = flatten(config)
    return updated(defaults(values.get("method", DEFAULT_METHOD)), values)


def load(name: str, method: str | None = None) -> ConfigDict:
    """Returns the config that a shipped name or a Python file's `get_config(method)` gives."""
    path = Path(name) if name.endswith(".py") else shipped().get(name)
    if path is None or not path.is_file():
        raise UserError(f"There is no config {name!r}. Give a .py file, or one of {', '.join(shipped())}.")
    try:
        # config_flags' own loader cuts a path at its first colon, and can return an earlier file's config.
        get_config = runpy.run_path(str(path))["get_config"]
        parameters = inspect.signature(get_config).parameters.values()
        if not method and all(one.default is not one.empty for one in parameters):
            return completed(get_config().to_dict())
        method = method or DEFAULT_METHOD
        return completed(get_config(method).to_dict() | {"method": method})
    except UserError:
        raise
    except Exception as error:  # the file is the user's own code
        raise UserError(
            f"{path} must define get_config(method), which returns a ConfigDict. It failed with {error!r}."
        ) from error


def shipped() -> dict[str, Path]:
    """Returns the file of each shipped config by name, as `config_flags.DEFINE_config_file` takes it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # a checkout
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns a config's values by dotted key."""
    return flatten_dict(config.to_dict() if isinstance(config, ConfigDict) else dict(config), sep=".")


def differences(
    stored: ConfigDict,
    wanted: ConfigDict,
    ignore: tuple[str, ...] = OPERATIONAL,
    sides: tuple[str, str] = ("there", "now"),
) -> list[str]:
    """Returns a phrase for each key in which two configs differ."""
    old, new = flatten(stored), flatten(wanted)
    changed = [name for name in old if name in new and name not in ignore and old[name] != new[name]]
    return [f"{name} ({old[name]!r} {sides[0]}, {new[name]!r} {sides[1]})" for name in changed]


def _convert(name: str, key: Key, value: Any) -> Any:
    """The value as the key's own type."""
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if name in ("data.range", "data.bands") and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    kind = key.optional or type(key.default)
    if key.optional and value in (None, "None", "none", ""):
        return None
    with contextlib.suppress(KeyError, ValueError):
        if isinstance(value, str) and kind is bool:
            value = {"true": True, "1": True, "false": False, "0": False}[value.lower()]
        elif isinstance(value, str) or (kind is float and isinstance(value, int)):
            value = kind(value)
        if isinstance(value, kind) and (not isinstance(value, float) or math.isfinite(value)):
            return value
    wanted = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}[kind]
    raise UserError(f"{name} takes {wanted}, not {value!r}.")


def _check_limits(name: str, key: Key, value: Any) -> None:
    if key.choices and value not in key.choices:
        raise UserError(f"{name} is {value!r}; use one of {', '.join(map(str, key.choices))}.")
    if isinstance(value, int | float) and not key.least <= value <= key.most:
        allowed = f"{key.least} or more" if key.most == math.inf else f"from {key.least} to {key.most}"
        raise UserError(f"{name} is {value}; it must be {allowed}.")
