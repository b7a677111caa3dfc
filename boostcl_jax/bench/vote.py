"""A whole sequence of tasks: its accuracy, and the cost of the vote on the scores that it gives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boostcl_jax.bench.timing import Check, Comparison, Ratio, race
from boostcl_jax.bench.workload import Workload
from boostcl_jax.heads.ridge import vote
from boostcl_jax.heads.ridge.head import RidgeState, voting_weights
from boostcl_jax.runtime.context import Moments

TEST_SAMPLES = 10_000
MOST_CHECKED, MOST_SUBSETS = 200, 2**22  # the samples whose votes are enumerated, and their subsets together


def against_scores(work: Workload) -> Iterator[Comparison]:
    """Times the vote against the views' scores, and checks it by enumeration."""
    head, test = work.head(ridge=work.ridge, combine="vote"), work.test(TEST_SAMPLES)
    tasks = [work.draw("train", classes, work.n) for classes in work.tasks()]

    def learn() -> RidgeState:
        state, ledger = head.init(test.features.shape[1]), dict[int, Moments]()
        for task in tasks:
            state, _ = head.update(state, *task, ledger)
        return state

    learning, states = race({f"learning {len(tasks)} tasks, once": learn}, repeats=0)
    [state] = states.values()
    alphas, blocks = voting_weights(state), list(head.view_scores(state, test.features))
    sides = {
        "scores": lambda: list(head.view_scores(state, test.features)),
        "vote": lambda: [vote.subset_vote(scores, alphas, head.gamma)[:rows] for rows, scores in blocks],
    }
    timings, answers = race(sides, work.repeats)
    winners, scores = np.concatenate(answers["vote"]), head.apply(state, test.features)
    summed = replace(head, combine="sum").apply(state, test.features).argmax(axis=1)

    # The close calls are the ones that test the vote's short cuts.
    every = np.concatenate([np.asarray(block)[:, :rows] for rows, block in blocks], axis=1)
    margins = np.diff(np.sort(scores, axis=1)[:, -2:])[:, 0]
    closest = np.argsort(margins)[: np.clip(MOST_SUBSETS // 2**work.views, 2, MOST_CHECKED)]
    enumerated = np.array([_enumerate_vote(every[:, row], alphas, head.gamma) for row in closest])
    yield Comparison(
        f"The vote of {work.views} views on {len(test.labels)} test samples: {work}",
        [*learning.values(), *timings.values()],
        [
            Ratio.at_most("vote / scores", timings["vote"].seconds / timings["scores"].seconds, 0.15),
            Ratio("accuracy of the vote, %", 100 * float(np.mean(winners == test.labels))),
            Ratio("accuracy of the weighted sum, %", 100 * float(np.mean(summed == test.labels))),
        ],
        [Check.same_labels("Same as full enumeration on the closest calls", winners[closest], enumerated, least=1.0)],
    )


def _enumerate_vote(scores: np.ndarray, alphas: np.ndarray, gamma: float) -> int:
    """Returns one sample's vote from its [views, classes] scores, with no short cut."""
    confident = (alphas > 0) & (scores.max(axis=1) >= gamma)
    weighted = (alphas[:, None] * scores)[confident if confident.any() else alphas > 0]
    votes = np.zeros(scores.shape[1], int)
    for start in range(1, 2 ** len(weighted), 2**15):
        members = np.arange(start, min(start + 2**15, 2 ** len(weighted)))[:, None] >> np.arange(len(weighted)) & 1
        votes += np.bincount((members.astype(np.float32) @ weighted).argmax(axis=1), minlength=len(votes))
    return int(np.argmax(np.where(votes == votes.max(), weighted.sum(axis=0), -np.inf)))
