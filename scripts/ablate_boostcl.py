"""Scores the lines of BoostCL's Table 7, and the same with our head, on the prompts of one finished run.

    python scripts/ablate_boostcl.py WORKDIR [--reuse DIR]

The run may be of boostcl, boostcl-m or boostcl-s. Each head learns the run's tasks in turn, so a cell is what a whole
run with those settings and no filter gives. The heads keep the run's width, where the paper has 10,000. With the run's
own --reuse, images and version of the library, no training image takes another pass.

It prints the final average accuracies, and keeps them in WORKDIR/ablated.csv. A later call adds the heads that an
interrupted one left. A row is a head, and the columns are ways to predict, with their lines in the paper:

                              one pick, AdaBoost's vote   one pick   two picks   true task's prompt
    paper's, one view                                        6           7
    paper's                               3                  2           1
    paper's, no boosting                  5                  4

The last column uses what no method may. The paper's views share one projection, which makes its lines 4, 5 and 6 equal.
Ours each have their own.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

if not __package__:  # started as a file
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from boostcl_jax import defaults, methods, model
from boostcl_jax.adapters.task_prompts import SLOTS, PromptState
from boostcl_jax.datasets.sources import Task
from boostcl_jax.errors import UserError
from boostcl_jax.evaluation.benchmark_scores import accuracy_by_task
from boostcl_jax.heads.ridge import Ridge
from boostcl_jax.images.sets import join_sets
from boostcl_jax.learning.policies import Decision, Policy, Routed
from boostcl_jax.learning.prediction import Cache, Predictor
from boostcl_jax.runtime.arrays import PyTree, bucket, padded
from boostcl_jax.runtime.context import Context
from scripts.finished_runs import open_run, print_table

TABLE = "ablated.csv"
VIEWS = defaults.BOOSTCL_HEAD.views
PAPER: dict[str, Any] = {"activation": "softplus", "shrinkage": 1.0}
OURS: dict[str, Any] = {"activation": defaults.ACTIVATION, "shrinkage": defaults.SHRINKAGE}
HEADS = {
    "ours, one view": OURS | {"views": 1},
    "ours": OURS | {"views": VIEWS},
    "paper's, one view": PAPER | {"views": 1},
    "paper's": PAPER | {"views": VIEWS},
    "paper's, no boosting": PAPER | {"views": VIEWS, "shrinkage": 0.0},
}


def rewind(state: PromptState, tasks: int) -> PromptState:
    """Returns the prompts as they were after this many tasks, which is how the run has filed its passes."""
    prompts, memory = (padded(slots[:tasks], bucket(tasks, SLOTS)) for slots in (state.prompts, state.memory))
    return PromptState(prompts, np.asarray(tasks, np.int32), memory)


class Ablation:
    """A finished run, whose images are encoded once for any number of heads."""

    def __init__(self, learned: model.Model, tasks: Sequence[Task], context: Context) -> None:
        self.method, self.state, self.tasks, self.context = learned.method, learned.state, tasks, context
        self.test, self.test_features = join_sets([task.test for task in tasks]), Cache()
        self.encode, self.learn = functools.cache(self._encode), functools.cache(self._learn)

    def score(self, settings: dict[str, Any]) -> dict[str, float]:
        """Returns the accuracy of each way to predict, with the run's head changed by these settings."""
        head = replace(cast(Ridge, self.method.main.head), combine="vote", **settings)
        first_head = replace(head, views=1, shrinkage=0.0)  # a lone view is not boosted, so heads may share it
        heads = {"first": first_head, "main": head}
        stages = {name: old._replace(head=self.learn(name, heads[name])) for name, old in self.state.stages.items()}
        rows, true_tasks = np.arange(len(self.test)), self.state.owners[self.test.labels]

        def measure(policy: Policy, head: Ridge = head) -> float:
            first, main = replace(self.method.stages["first"], head=first_head), replace(self.method.main, head=head)
            method = replace(self.method, first=first, main=main, policy=policy)
            predictor = Predictor(method, self.state._replace(stages=stages))
            decision = predictor(self.test.images, self.context, self.test_features).decision
            return float(np.mean(accuracy_by_task(decision.scores, self.tasks)))

        return {
            "one pick, AdaBoost's vote": measure(Routed(steps=1), replace(head, combine="adaboost")),
            "one pick": measure(Routed(steps=1)),
            "two picks": measure(Routed(steps=2)),
            "true task's prompt": measure(lambda ask: Decision(ask.main(rows, true_tasks))),
        }

    def _learn(self, stage: str, head: Ridge) -> PyTree:
        state, ledger = head.init(self.method.dim(stage)), Context().ledger(stage)
        for number, task in enumerate(self.tasks):
            state, _ = head.update(state, self.encode(stage, number), task.train.labels, ledger)
        return state

    def _encode(self, stage: str, number: int) -> np.ndarray:
        data = self.tasks[number].train
        owners, adapter = self.state.owners[data.labels], self.state.stages[stage].adapter
        if stage == "main":
            adapter = rewind(adapter, int(owners.max()) + 1)
        return self.method.encoders[stage](adapter, data.images, np.arange(len(data)), owners, self.context)


def ablate_run(workdir: Path, reuse: Path | None = None) -> pd.DataFrame:
    """Returns the table of a finished run, and keeps it in the workdir after each head."""
    kept = workdir / TABLE
    with open_run(workdir, reuse) as run:
        method = run.learned.record.config["method"]
        if "boostcl" not in methods.lineage(method):
            raise UserError(f"{workdir} is a run of {method}. Name one of boostcl, boostcl-m or boostcl-s.")
        ablation = Ablation(*run)
        rows = pd.read_csv(kept, index_col="head").to_dict("index") if kept.exists() else {}
        for name, settings in HEADS.items():
            rows[name] = rows.get(name) or ablation.score(settings)
            table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("head")
            table.round(2).to_csv(kept)
    return table


if __name__ == "__main__":
    print_table(ablate_run, TABLE, __doc__)
