"""Shows where a finished run loses its accuracy, by testing it again with knowledge that the method must do without.

    python scripts/explain_accuracy.py WORKDIR [--reuse DIR]

A method with task prompts is tested with each way to pick one. A method whose head follows drifting features, such as
one-pass, is tested with heads that learn all training images again, under the final adapter. No adapter is trained.
With the run's own --reuse, only the passes that the run did not make take time.

It prints a table, and keeps it in WORKDIR/explained.csv. The columns are in percent:

    faa            the final average accuracy
    within_task    the same, if the answer is chosen among the classes of the image's true task
    right_prompt   how often an image went under its own task's prompt
    filtered       the share of images that the first stage answered alone

`within_task`, and the rows that name the true task, test images or all images, use what no method may.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

if not __package__:  # started as a file
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from boostcl_jax import model
from boostcl_jax.adapters.frozen import Frozen
from boostcl_jax.datasets.sources import Task
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.benchmark_scores import accuracy_by_task
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.images.sets import ImageSet, join_sets
from boostcl_jax.learning.policies import Decision, Policy, Routed
from boostcl_jax.learning.prediction import Cache, Prediction, Predictor
from boostcl_jax.runtime.context import Context
from scripts.finished_runs import open_run, print_table


def decide_under_each_prompt(
    learned: model.Model, routed: Routed, test: ImageSet, context: Context
) -> Iterator[tuple[str, Decision]]:
    """Yields the name and the answers of each way to pick a prompt."""
    method, state = learned.method, learned.state
    rows, true_tasks, features = np.arange(len(test)), state.owners[test.labels], Cache()

    def predict(policy: Policy, threshold_from_batch: bool = False) -> Prediction:
        return Predictor(replace(method, policy=policy), state)(test.images, context, features, threshold_from_batch)

    unfiltered = predict(replace(routed, filtered=False))
    yield "first stage alone", Decision(unfiltered.first_answers().scores)
    plain = replace(method.main.encoder, adapter=Frozen())(None, test.images, rows, np.zeros_like(true_tasks), context)
    yield "no prompt", Decision(method.main.head.apply(state.stages["main"].head, plain))
    yield "routed prompt", unfiltered.decision
    yield "true task's prompt", predict(lambda ask: Decision(ask.main(rows, true_tasks), true_tasks)).decision
    if learned.record.config["routing"]["filter"] == "train":
        yield "filter, threshold from training images", predict(routed).decision
    by_test_images = predict(replace(routed, filtered=True), threshold_from_batch=True)
    yield "filter, threshold from test images", by_test_images.decision


def decide_with_relearned_heads(
    learned: model.Model, tasks: Sequence[Task], test: ImageSet, context: Context
) -> Iterator[tuple[str, Decision]]:
    """Yields the name and the answers of the run's own head, and of two that have no drift to follow."""
    stage, state = learned.method.main, learned.state.stages["main"]

    def encode(data: ImageSet) -> np.ndarray:
        return stage.encoder(state.adapter, data.images, np.arange(len(data)), np.zeros(len(data), np.int32), context)

    tested, taught = encode(test), [encode(task.train) for task in tasks]
    yield "own head, carried through the drift", Decision(stage.head.apply(state.head, tested))
    heads = [
        ("own head, from all images", stage.head, stage.encoder.dim),
        ("RanPAC's head, from all images", Ridge(), stage.encoder.backbone.dim),  # the class token ends the features
    ]
    for name, head, dim in heads:
        relearned = head.init(dim)
        for task, features in zip(tasks, taught, strict=True):
            relearned, _ = head.update(relearned, features[:, -dim:], task.train.labels, context.ledger(name))
        yield name, Decision(head.apply(relearned, tested[:, -dim:]))


def decide_in_every_way(
    learned: model.Model, tasks: Sequence[Task], context: Context
) -> Iterator[tuple[str, Decision]]:
    """Returns the named answers that explain a run of this kind of method."""
    test = join_sets([task.test for task in tasks])
    if isinstance(learned.method.policy, Routed):
        return decide_under_each_prompt(learned, learned.method.policy, test, context)
    if learned.method.main.follows:
        return decide_with_relearned_heads(learned, tasks, test, context)
    raise UserError(f"{learned.record.config['method']} has no first stage that picks a prompt, and follows no drift.")


def score(decision: Decision, tasks: Sequence[Task], owners: np.ndarray) -> dict[str, float | None]:
    """Returns one row of the table, for a decision on the tasks' test images. `owners` has each class's task."""
    labels = np.concatenate([task.test.labels for task in tasks])
    within_task = np.where(owners == owners[labels, None], decision.scores, -np.inf)
    return {
        "faa": float(np.mean(accuracy_by_task(decision.scores, tasks))),
        "within_task": float(np.mean(accuracy_by_task(within_task, tasks))),
        "right_prompt": None if decision.tasks is None else 100 * np.mean(decision.tasks == owners[labels]),
        "filtered": None if decision.early is None else 100 * decision.early.mean(),
    }


def explain_run(workdir: Path, reuse: Path | None = None) -> pd.DataFrame:
    """Returns the table of a finished run."""
    with open_run(workdir, reuse) as (learned, tasks, context):
        decisions = decide_in_every_way(learned, tasks, context)
        rows = {name: score(decision, tasks, learned.state.owners) for name, decision in decisions}
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float).dropna(axis=1, how="all").rename_axis("answer")


if __name__ == "__main__":
    print_table(explain_run, "explained.csv", __doc__)
