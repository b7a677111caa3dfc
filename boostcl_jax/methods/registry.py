"""Finds a recipe by name, among ours and those of installed packages, and builds its method."""

import functools
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from ml_collections import ConfigDict

from boostcl_jax.errors import UserError
from boostcl_jax.learning.method import Method
from boostcl_jax.learning.policies import Routed
from boostcl_jax.methods.builder import Parts
from boostcl_jax.methods.recipes import BOOST, RECIPES, Recipe
from boostcl_jax.runtime.hosts import ALONE, Hosts

GROUP = "boostcl_jax.methods"
"""The entry-point group through which a package adds methods. An entry's name is the method's, its value a `Recipe`."""


def names() -> list[str]:
    """Returns the name of every method, ours first. No plugin is imported."""
    return list(dict.fromkeys([*RECIPES, *sorted(entry_points(group=GROUP).names)]))


def recipe(name: str) -> Recipe:
    """Returns the recipe of this name. A plugin is imported only when one of its own methods is asked for.

    Raises:
        UserError: There is no such method, or its plugin is broken.
    """
    return RECIPES[name] if name in RECIPES else _load_plugin(name)[0]


def package(name: str) -> str | None:
    """Returns the name of the distribution that brings a method, or None for one of `RECIPES`."""
    return None if name in RECIPES else _load_plugin(name)[1]


def lineage(name: str) -> list[str]:
    """Returns the methods whose keys and settings `name` has, the most general first: hide, then hide-sdl."""
    line = [name]
    while parent := recipe(line[0]).parent:
        if parent in line:
            raise UserError(f"The method {parent} is among its own parents. Mend the recipe's `parent`.")
        line.insert(0, parent)
    return line


def build(config: ConfigDict, hosts: Hosts = ALONE) -> Method:
    """Returns the method that a config describes, with its backbones loaded."""
    method = replace(recipe(config.method).build(Parts(config, hosts)), seed=config.seed)
    if config.routing.filter != "off" and not isinstance(method.policy, Routed):
        raise UserError(
            f"routing.filter is {config.routing.filter!r}, but {config.method} has no first stage that could answer "
            "alone. The filter works with boostcl, boostcl-m, boostcl-s, hide, hide-sdl and sprompt."
        )
    return method


@functools.cache
def _load_plugin(name: str) -> tuple[Recipe, str]:
    entries = {_name_distribution(entry): entry for entry in entry_points(group=GROUP, name=name)}
    if not entries:
        plain = ", ".join(known for known in names() if not known.endswith(BOOST))
        boostable = ", ".join(known.removesuffix(BOOST) for known in names() if known.endswith(BOOST))
        raise UserError(f"There is no method {name!r}. The methods are {plain}. {BOOST} may follow {boostable}.")
    if len(entries) > 1:
        raise UserError(f"The packages {' and '.join(sorted(entries))} each have a method {name}. Uninstall one.")
    ((source, entry),) = entries.items()
    broken = f"The method {name} of the package {source} is broken"
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:  # someone else's code
        raise UserError(f"{broken}: importing {entry.value} failed with {error!r}.") from error
    if not isinstance(found, Recipe):
        raise UserError(f"{broken}: {entry.value} is a {type(found).__name__}, not a boostcl_jax.methods.Recipe.")
    return found, source


def _name_distribution(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
