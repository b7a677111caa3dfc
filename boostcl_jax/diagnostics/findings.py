"""What a check finds, and how the hosts of a run come to one finding."""

import json
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from boostcl_jax.errors import NumericalError, UserError
from boostcl_jax.runtime.arrays import bucket, padded
from boostcl_jax.runtime.hosts import Hosts

OK, WARNING, FAILED, SKIPPED = "ok", "warning", "failed", "skipped"
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Finding(NamedTuple):
    """The outcome of one check.

    Attributes:
        summary: What was found, in a sentence.
        status: With `WARNING` the run will work, but not as well as it could.
        mend: What to do about a warning or a failure.
        facts: The measurements behind it, as JSON holds them.
        alike: What must be the same on every host, by the name that a message gives it.
    """

    summary: str
    status: str = OK
    mend: str = ""
    facts: Mapping[str, Any] = _NOTHING
    alike: Mapping[str, Any] = _NOTHING


def attempt(check: Callable[[], Finding], mend: str) -> Finding:
    """Returns the check's finding, or its error as a failure. `mend` is for an error that names none of its own."""
    try:
        return check()
    except (UserError, NumericalError) as error:
        return as_failure(error, mend)
    except Exception as error:  # drivers, file systems and plugins each fail in ways of their own
        return Finding(f"{type(error).__name__}: {str(error).strip():.1000}", FAILED, mend)


def as_failure(error: UserError | NumericalError, mend: str = "") -> Finding:
    """Returns one of our errors as a failure. Its first sentence is the cause, and any others are the mend."""
    cause, stop, own = str(error).partition(". ")
    return Finding(cause + stop.strip(), FAILED, own or mend)


def agree(own: Finding, hosts: Hosts) -> Finding:
    """Returns the worst of all hosts' findings, which names the hosts that it is about. Every host must call it."""
    if hosts.count == 1:
        return own
    findings = [Finding(*fields) for fields in exchange([*own[:3], dict(own.facts), dict(own.alike)], hosts)]
    facts = dict(findings[0].facts)
    if any(one.facts != facts for one in findings):
        facts["by_host"] = [one.facts for one in findings]
    statuses, differences = [one.status for one in findings], _describe_differences(findings)
    if differences and FAILED not in statuses:
        return Finding(f"The hosts differ in {differences}.", FAILED, "Make them the same on every host.", facts)
    worst = next((status for status in (FAILED, WARNING) if status in statuses), statuses[0])
    affected = [index for index, status in enumerate(statuses) if status == worst]
    finding = findings[affected[0]]._replace(facts=facts)
    if len(affected) == hosts.count:
        return finding
    where = f"host{'s' * (len(affected) > 1)} {', '.join(map(str, affected))}"
    return finding._replace(summary=f"On {where}: {finding.summary}")


def exchange(content: Any, hosts: Hosts) -> list[Any]:
    """Returns every host's `content`, as JSON holds it. Every host must call it."""
    text = np.frombuffer(json.dumps(content).encode(), np.uint8)
    longest = int(hosts.gather(np.int32(len(text))).max())
    return [json.loads(row.tobytes().rstrip(b"\0")) for row in hosts.gather(padded(text, bucket(longest, 8192)))]


def _describe_differences(findings: Sequence[Finding]) -> str:
    """Where the first host that departs from host 0 does so."""
    first = findings[0].alike
    for index, other in enumerate(one.alike for one in findings):
        names = [name for name in {**first, **other} if first.get(name) != other.get(name)]
        if names:
            return "; ".join(
                f"{name} ({first.get(name)} on host 0, {other.get(name)} on host {index})" for name in names
            )
    return ""
