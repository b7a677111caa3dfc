"""The form in which an estimator is pickled: dicts of arrays and numbers, which name no class of the heads."""

import dataclasses
import sys
from collections import namedtuple
from types import ModuleType, SimpleNamespace
from typing import Any

from boostcl_jax.errors import UserError

VERSION = 1
"""Of the plain form, whose keys are the names of fields. To rename one, raise it and convert in `read`."""

# Pickles of releases 0.1 and 0.2 name classes. Each that is gone has a stand-in with the same fields.
_RIDGE = namedtuple("_RIDGE", "head state ledger calibration columns")
_LDA_STATE = namedtuple("_LDA_STATE", "weights centre scale counts dropped checksum memory")
_STAND_INS: dict[str, type] = {
    "base.Moments": namedtuple("Moments", "gram cross"),
    "calibration.Calibration": namedtuple("Calibration", "knee scale memory"),
    "hosts.Hosts": SimpleNamespace,
    "estimator._Learned": _RIDGE,
    "estimator.ridge._Learned": _RIDGE,
    "estimator.discriminant._Summed": namedtuple("Summed", "head state sums columns"),
    "heads.discriminant.head.DiscriminantState": _LDA_STATE,
    "heads.discriminant.trail.Trail": namedtuple("Trail", "blur headings"),
}


def write(learned: Any) -> dict[str, Any]:
    """Returns the plain form of what an estimator has learned."""
    return {"version": VERSION} | _to_plain(learned)


def read(pickled: Any) -> dict[str, Any]:
    """Returns the plain form of what a pickle of this or an earlier release holds."""
    plain = pickled if isinstance(pickled, dict) else write(pickled)
    if plain["version"] > VERSION:
        raise UserError("This estimator was pickled by a later release of boostcl_jax. Upgrade to open it.")
    return plain


def rebuild(kind: Any, plain: dict[str, Any]) -> Any:
    """Returns a named tuple from its plain form. A newer field takes its default, and a lost one is left out."""
    fields = {name: plain[name] for name in kind._fields if name in plain}
    for name, default in kind._field_defaults.items():
        if isinstance(fields.get(name), dict):
            fields[name] = rebuild(type(default), fields[name])
    return kind(**fields)


def install_stand_ins() -> None:
    """Puts the stand-ins where `pickle` looks for them. It imports the estimators before anything that they hold."""
    for path, stand_in in _STAND_INS.items():
        module, _, name = f"boostcl_jax.{path}".rpartition(".")
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, stand_in)


def _to_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):  # a head, of which an estimator sets all but the hosts
        names = [field.name for field in dataclasses.fields(value) if field.name != "hosts"]
        return {name: getattr(value, name) for name in names}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    return {key: _to_plain(entry) for key, entry in value.items()} if isinstance(value, dict) else value
