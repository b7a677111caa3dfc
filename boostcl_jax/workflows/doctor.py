"""`doctor`: run the checks in turn, on all hosts together, and gather their findings in a report."""

import functools
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from boostcl_jax.config import flatten
from boostcl_jax.diagnostics import arithmetic, machine, redaction
from boostcl_jax.diagnostics import workdir as folders
from boostcl_jax.diagnostics.findings import FAILED, OK, SKIPPED, WARNING, Finding, agree, attempt
from boostcl_jax.diagnostics.rehearsal import Rehearsal
from boostcl_jax.diagnostics.trial import Trial, build_tiny_task
from boostcl_jax.errors import UserError
from boostcl_jax.runtime.hosts import ALONE, Hosts
from boostcl_jax.workflows.steps import options

logger = logging.getLogger(__name__)

MENDS = {
    "devices": machine.NETWORK_MEND,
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
    "solve": f"Lower head.width, or solve the head on the host with {arithmetic.ON_THE_HOST}.",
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

    The checks are named devices, versions, accelerator, config, precision, head, weights, data, workdir, memory, disk,
    solve, step and input. The last only warns. A whole head is learned at a width of 384, and on an accelerator one
    view is solved at the config's width.
    Only the first sum over the devices has a time limit: if a host is stuck, the last "Checking" line names the check.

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
        and `environment` hold the settings. Where the hosts' facts differ, `facts["by_host"]` has them all.

    Raises:
        UserError: There are overrides and no config. Any other fault is a finding.
    """
    options.check(overrides, None)
    if overrides and config is None:
        raise UserError(f"{next(iter(overrides))} is a key of a config, and none is named. Add --config CONFIG.")
    checks = _Checklist()
    checks.run("devices", checks.find_hosts, joint=True)
    checks.run("versions", machine.check_versions)
    checks.run("accelerator", machine.check_accelerator, needs=["devices"])
    rehearsal = None if config is None else Rehearsal(config, workdir, overrides or {}, checks.hosts)
    if rehearsal:
        checks.run("config", rehearsal.check_config)
    settings = flatten(rehearsal.settings) if rehearsal else {}
    kernels, schedule = settings.get("head.kernels", "auto"), settings.get("head.schedule", "auto")
    checks.run("precision", lambda: arithmetic.check_precision(kernels), needs=["devices"])
    checks.run("head", lambda: arithmetic.check_head(kernels, schedule), needs=["devices"])

    trial = Trial(checks.hosts)
    if rehearsal:
        checks.run("weights", rehearsal.check_weights, needs=["config"])
        checks.run("data", rehearsal.check_data, needs=["config"])
        folder = functools.partial(
            folders.check_workdir, rehearsal.workdir, checks.hosts, rehearsal.settings, rehearsal.overrides
        )
        checks.run("workdir", folder, needs=["devices"] if workdir else ["devices", "config"], joint=True)
        checks.run("memory", rehearsal.check_memory, needs=["devices", "weights", "data"], joint=True)
        checks.run("disk", rehearsal.check_disk, needs=["memory", "workdir"])
        checks.run("solve", lambda: arithmetic.check_solve(rehearsal.width, kernels), needs=["memory"])
        checks.run("step", lambda: trial.check_step(*rehearsal.first_task()), needs=["memory"], joint=True)
        checks.run("input", trial.check_input, needs=["step"])
    else:
        if workdir:
            folder = functools.partial(folders.check_workdir, workdir, checks.hosts, None)
            checks.run("workdir", folder, needs=["devices"], joint=True)
        checks.run("step", lambda: trial.check_step(*build_tiny_task(), "A tiny ViT"), needs=["devices"], joint=True)

    report = {
        "ok": all(check["status"] != FAILED for check in checks.results.values()),
        "host": checks.hosts.index,
        "shared": checks.connected,
        "checks": list(checks.results.values()),
        "config": settings or None,
        "environment": redaction.environment(),
    }
    return redaction.redact(report, settings)


class _Checklist:
    """The findings so far.

    A check that a host makes alone cannot upset the others: whatever happens, all then exchange their findings.
    A `joint` check talks to the other hosts itself. A host on which it raises cannot know where the others are
    waiting, and so it talks to them no more. They stop when its process ends.
    """

    def __init__(self) -> None:
        self.hosts, self.connected = ALONE, True
        self.results: dict[str, dict[str, Any]] = {}

    def run(self, name: str, check: Callable[[], Finding], *, needs: Sequence[str] = (), joint: bool = False) -> None:
        """Runs a check and records its finding. It is skipped unless those that it `needs` have passed."""
        start = time.perf_counter()
        unmet = [other for other in needs if self.results[other]["status"] not in (OK, WARNING)]
        if unmet:
            finding = Finding(f"It needs the check of {' and '.join(unmet)} to pass.", SKIPPED)
        elif joint and not self.connected:
            finding = Finding("The hosts have lost touch.", SKIPPED)
        else:
            logger.info("Checking %s", name)
            finding = attempt(functools.partial(self._run_jointly, check) if joint else check, MENDS[name])
            if self.connected and not joint:
                exchange = functools.partial(agree, finding, self.hosts)
                finding = attempt(functools.partial(self._run_jointly, exchange), machine.NETWORK_MEND)
        self.results[name] = {
            "name": name,
            "status": finding.status,
            "summary": finding.summary,
            "mend": finding.mend,
            "facts": dict(finding.facts),
            "seconds": round(time.perf_counter() - start, 2),
        }

    def find_hosts(self) -> Finding:
        """The first check, which finds the hosts and whether they can talk at all."""
        try:
            self.hosts = Hosts.of_run()
        except Exception as error:  # for a platform that is not installed, it is a bare AssertionError
            return machine.explain_start_failure(error)
        finding = machine.check_devices()
        self.connected = self.hosts.count == 1 or finding.status != FAILED
        return finding

    def _run_jointly(self, check: Callable[[], Finding]) -> Finding:
        try:
            return check()
        except Exception:
            self.connected = self.hosts.count == 1
            raise
