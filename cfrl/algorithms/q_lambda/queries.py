"""What the agents of Q(λ) may be asked.

The closing score is of the weights that did best. So each agent keeps the weights of the last evaluation and
of the best one, and hears which round that was. Where agents may have missed it, they get the weights whole.
"""

from typing import NamedTuple, Self

import numpy as np

from cfrl.algorithms.q_lambda.scale import Scale
from cfrl.algorithms.scoring import PLAY, score_query
from cfrl.federation.query import Query
from cfrl.federation.setup import Setup

BEST_ROUND = "best_round"
NO_ROUND = -1


class Queries(NamedTuple):
    """Of a scale, only the entries travel that the settings leave open."""

    learn: Query
    evaluate: Query  # learn, and also try the greedy policy
    survey: Query  # play at random, and tell the scale
    score: Query

    @classmethod
    def of(cls, setup: Setup, given: Scale, final_episodes: int) -> Self:
        """Return the queries of a run."""
        scale = ("scale", "<f4", given.open_entries(given).shape)
        if agents_keep_best(setup, final_episodes):
            to_evaluate = to_score = np.dtype([scale, (BEST_ROUND, "<i8")])
        else:
            to_evaluate, to_score = np.dtype([scale]), np.dtype([scale, ("params", "<f4", (setup.size,))])
        return cls(
            Query("learn", np.dtype([*PLAY]), np.dtype([scale])),
            Query("evaluate", np.dtype([*PLAY, ("evaluation", "<f4")]), to_evaluate),
            Query("survey", np.dtype([*PLAY, scale]), update=False),
            score_query(final_episodes, to_score),
        )


def agents_keep_best(setup: Setup, final_episodes: int) -> bool:
    """Return whether the best weights will be scored, and every agent takes part in every evaluation."""
    links = setup.links
    return final_episodes > 0 and links.asked == links.agents and not links.lossy
