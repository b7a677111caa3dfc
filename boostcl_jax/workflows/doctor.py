"""Runs the checks in turn, on all hosts in step, and gathers their findings in a report."""

import functools
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from boostcl_jax.config import flatten
from boostcl_jax.diagnostics import arithmetic, machine, redaction, trial
from boostcl_jax.diagnostics import workdir as folders
from boostcl_jax.diagnostics.findings import FAILED, OK, SKIPPED, WARNING, Finding, agreed, attempted
from boostcl_jax.diagnostics.rehearsal import Rehearsal
from boostcl_jax.errors import UserError
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.workflows.steps import options

logger = logging.getLogger(__name__)

MENDS = {
    "devices": machine.LINKS,
    "versions": "Install this package again, in a fresh environment.",
    "accelerator": "Check the accelerator's driver with its own tools, such as nvidia-smi.",
    "config": "Check the config, and that the workdir can be read.",
    "precision": arithmetic.MEND,
    "head": arithmetic.MEND,
    "weights": "Copy the weights to every host, and set backbone.name to their path.",
    "data": "Copy or mount the data on every host, and check data.source and data.data_dir.",
    "workdir": folders.MEND,
    "memory": "Lower head.width or backbone.image_size.",
    "disk": "Name a --workdir on a disk with room.",
    "step": "If memory ran out, lower train.micro_batch. If an image cannot be read, mend or remove it.",
    "input": "Copy the data to a local disk.",
}
"""The checks in their order, each with what to do about an error that does not say so itself."""


def doctor(
    config: str | os.PathLike[str] | ConfigDict | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Checks whether `train` would work with the same arguments, and leaves nothing in the workdir.

    Weights and data that are missing are downloaded, as `train` would. In a cluster, every host makes this call.

    Example:
        ```python
        report = doctor("cifar100", "gs://bucket/cifar100")
        for check in report["checks"]:
            print(check["name"], check["status"], check["summary"], check["mend"])
        ```

    Args:
        config: As for `train`. Without one, only the machine is checked, with the steps of a tiny model.
        workdir: As for `train`. With neither it nor a config, no folder is checked.
        overrides: Config values by dotted key.

    Returns:
        A report that JSON can hold, without secrets. `ok` says whether the run will work. Each of `checks` has a
        `name`, a `status` ("ok", "warning", "failed" or "skipped"), a `summary`, a `mend`, `facts` and `seconds`.
        `host` is this host's index, and `shared` says whether all hosts came to these findings together. `config`
        and `environment` hold the settings.

    Raises:
        UserError: There are overrides and no config. Any other fault is a finding.
    """
    options.check(overrides, None)
    if overrides and config is None:
        raise UserError(f"{next(iter(overrides))} is a key of a config, and none is named. Add --config CONFIG.")
    examine = _Examination()
    examine("devices", examine.devices, joint=True)
    examine("versions", machine.versions)
    examine("accelerator", machine.accelerator, needs=["devices"])
    run = None if config is None else Rehearsal(config, workdir, overrides or {}, examine.hosts)
    if run:
        examine("config", run.config)
    settings = flatten(run.settings) if run else {}
    kernels, schedule = settings.get("head.kernels", "auto"), settings.get("head.schedule", "auto")
    examine("precision", functools.partial(arithmetic.precision, kernels), needs=["devices"])
    examine("head", functools.partial(arithmetic.head, kernels, schedule), needs=["devices"])

    steps = trial.Trial(examine.hosts)
    if run:
        examine("weights", run.weights, needs=["config"])
        examine("data", run.data, needs=["config"])
        folder = functools.partial(folders.shared_and_writable, run.workdir, examine.hosts, run.settings)
        examine("workdir", folder, needs=["devices"] if workdir else ["devices", "config"], joint=True)
        examine("memory", run.memory, needs=["devices", "weights", "data"], joint=True)
        examine("disk", run.disk, needs=["memory", "workdir"])
        examine("step", lambda: steps.step(*run.first_task()), needs=["memory"], joint=True)
        examine("input", steps.input, needs=["step"])
    else:
        if workdir:
            folder = functools.partial(folders.shared_and_writable, workdir, examine.hosts, None)
            examine("workdir", folder, needs=["devices"], joint=True)
        examine("step", lambda: steps.step(*trial.stand_in(), "A tiny ViT"), needs=["devices"], joint=True)

    report = {
        "ok": all(check["status"] != FAILED for check in examine.checks.values()),
        "host": examine.hosts.index,
        "shared": examine.in_step,
        "checks": list(examine.checks.values()),
        "config": settings or None,
        "environment": redaction.environment(),
    }
    return redaction.redacted(report, settings)


class _Examination:
    """The findings so far.

    A check that a host makes alone cannot upset the others: whatever happens, all then exchange their findings.
    A `joint` check talks to the other hosts itself. A host on which it raises cannot know where the others are
    waiting, and so it talks to them no more. They stop when its process ends.
    """

    def __init__(self) -> None:
        self.hosts, self.in_step, self.checks = ALONE, True, dict[str, dict[str, Any]]()

    def __call__(
        self, name: str, check: Callable[[], Finding], *, needs: Sequence[str] = (), joint: bool = False
    ) -> None:
        start = time.perf_counter()
        if unmet := [other for other in needs if self.checks[other]["status"] not in (OK, WARNING)]:
            finding = Finding(f"It needs the check of {' and '.join(unmet)} to pass.", SKIPPED)
        elif joint and not self.in_step:
            finding = Finding("The hosts have lost touch.", SKIPPED)
        else:
            logger.info("Checking %s", name)
            finding = attempted(functools.partial(self._jointly, check) if joint else check, MENDS[name])
            if self.in_step and not joint:
                exchange = functools.partial(agreed, finding, self.hosts)
                finding = attempted(functools.partial(self._jointly, exchange), machine.LINKS)
        self.checks[name] = {
            "name": name,
            "status": finding.status,
            "summary": finding.summary,
            "mend": finding.mend,
            "facts": dict(finding.facts),
            "seconds": round(time.perf_counter() - start, 2),
        }

    def devices(self) -> Finding:
        """The first check, which finds the hosts and whether they can talk at all."""
        try:
            self.hosts = Hosts.of_run()
        except Exception as error:  # for a platform that is not installed, it is a bare AssertionError
            return machine.not_started(error)
        finding = machine.devices_and_hosts()
        self.in_step = self.hosts.count == 1 or finding.status != FAILED
        return finding

    def _jointly(self, check: Callable[[], Finding]) -> Finding:
        try:
            return check()
        except Exception:
            self.in_step = self.hosts.count == 1
            raise
