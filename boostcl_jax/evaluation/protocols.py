"""What a benchmark's protocol asks of a run before it learns: the right split, and a method that can follow it."""

import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from boostcl_jax.adapters.experts import Experts
from boostcl_jax.datasets.downloads import PUBLISHED_SPLITS
from boostcl_jax.datasets.sources import Task, preferred_source
from boostcl_jax.errors import UserError
from boostcl_jax.heads.protocol import TrainedHead
from boostcl_jax.learning.method import Method, Stage

logger = logging.getLogger(__name__)


def choose_source(data: ConfigDict, began_on: str | None) -> str:
    """Returns a config's source, or the papers' split of it if the user has that. A run keeps what it `began_on`."""
    folder = PUBLISHED_SPLITS.get(data.source)
    if not folder:
        return data.source
    if began_on != data.source and preferred_source(data.source, data.data_dir) == folder:
        logger.info("Reading the folder %s. For our own split, add --config.data.source=%s.", folder, data.source)
        return folder
    logger.warning(
        "Our split of %s differs from that of LAMDA-PILOT and RanPAC. For theirs, start a run with their folder %s "
        "in data.data_dir.",
        data.source,
        folder,
    )
    return data.source


def check_domains(name: str, method: Method, steps: Sequence[Sequence[Task]]) -> None:
    """Refuses a method that a task of known classes alone would leave half trained.

    Only new classes train an adapter. A head that is solved or clustered learns such a task in full all the same.
    """
    highest = [max(int(task.train.labels.max()) for task in step) for step in steps]
    without_new_class = [index + 1 for index in range(1, len(steps)) if highest[index] <= max(highest[:index])]
    if not without_new_class:
        return
    number = without_new_class[0]
    stages = method.stages.values()
    drifting = any(isinstance(stage, Stage) and stage.drifts and not stage.follows for stage in stages)
    if drifting or any(isinstance(stage.head, TrainedHead) for stage in stages):
        raise UserError(
            f"With data.shared_classes, task {number} brings no new class. {name} trains its prompts or its backbone, "
            "and replays old features, only for new classes, so the result would not be that method's. "
            "Use ranpac, ridge, lda, ncm, adam, boostcl or joint."
        )
    if method.first or method.main.follows or isinstance(method.main.encoder.adapter, Experts):
        logger.warning(
            "Task %d brings no new class, and so no prompt or expert: only the heads of %s learn from it.", number, name
        )
