"""An inquiry on the round: each of its questions is a query, which every site answers."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from cfrl.algorithms.offline.approach import Approach, Logs
from cfrl.compressors.base import Vector
from cfrl.errors import blame
from cfrl.federation.aggregator import Aggregator
from cfrl.federation.downlink import Downlink, SilentDownlink
from cfrl.federation.findings import BaselineBits, Findings, Section
from cfrl.federation.learner import BatchLearner, Learnt
from cfrl.federation.query import Query, Request, Statistics
from cfrl.federation.threads import Threads
from cfrl.federation.updates import Updates
from cfrl.io.archive import Arrays, under
from cfrl.io.state import Stateful, saved_array
from cfrl.policies.base import Policy
from cfrl.privacy.ring import Grid
from cfrl.problems.logs.gain import check_undiscounted
from cfrl.problems.logs.inquiry import Inquiry, Notes, Question, next_question, outcome
from cfrl.problems.logs.log import Log

Found = TypeVar("Found")

LEARNT = "learnt"  # the group that an inquiry writes into its notes once its policy is final
# A row adds about 1 at most to a statistic, so these hold a site's sums with 2³² rows.
_GRIDS = {"<f4": Grid(2.0**-36, 2.0**34), "<f8": Grid(2.0**-80, 2.0**47)}
_NOTES = "notes."
_DONE = Query("done", update=False)  # for a transport that plays all its rounds, even after the end


class Inquiring(Approach, Generic[Found]):
    """A way of learning that is written as an inquiry. Its parameters are never broadcast."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The sizes from which the questions' layouts follow."""

    @property
    @abstractmethod
    def questions(self) -> Sequence[type[Question]]:
        """All that the inquiry may ask. Their order is part of the messages' format."""

    @abstractmethod
    def site(self, log: Log) -> Stateful:
        """Return what a site answers from."""

    @abstractmethod
    def inquiry(self, notes: Notes, sites: int) -> Inquiry[Found]:
        """Go on from the notes, with so many sites."""

    @abstractmethod
    def params(self, notes: Notes) -> Vector:
        """Return the parameters so far, as a new array. The notes may be empty."""

    @abstractmethod
    def policy_so_far(self, params: Vector, notes: Notes) -> Policy:
        """Return the policy that those parameters give."""

    @abstractmethod
    def sections(self, notes: Notes, found: Found | None, learning_rounds: int) -> tuple[Section, ...]:
        """Return the parts of a result. `found` is None if the inquiry has not ended."""

    @property
    def sites(self) -> int:
        """How many sites every sum covers."""
        return self.setup.agents - len(self.setup.absent)

    def queries(self) -> tuple[Query, ...]:
        return (_DONE, *self.query_of.values())

    @cached_property
    def query_of(self) -> dict[type[Question], Query]:
        """The query that carries each kind of question."""
        queries = {}
        for kind in self.questions:
            statistics, arguments = kind.statistics(*self.shape), kind.arguments(*self.shape)
            grids = {name: _GRIDS[dtype] for name, dtype, _ in statistics if dtype in _GRIDS}
            queries[kind] = Query(
                kind.name, np.dtype(statistics), np.dtype(arguments), update=False, grids=grids, sparse=True
            )
        return queries

    def start(self) -> Vector:
        return self.params(Notes(self.shape))

    def downlink(self) -> Downlink:
        return SilentDownlink(self.setup.link_down())

    def learner(self, logs: Logs, threads: Threads) -> BatchLearner:
        for log in logs.values():
            check_undiscounted(log, self.setup.gamma)
        return _Answering({site: self.site(log) for site, log in logs.items()}, self.questions)

    def aggregator(self) -> Aggregator:
        return _Inquirer(self)

    def policy(self, params: Vector, state: Arrays) -> Policy:
        return self.policy_so_far(params, Notes(self.shape, under(_NOTES, state)))

    def findings(self, rounds: int, state: Arrays) -> Findings:
        notes = Notes(self.shape, under(_NOTES, state))
        found = outcome(self.inquiry(notes, self.sites))
        sections = self.sections(notes, found, int(state["learning_rounds"]))
        up, down = (state["dense_bits"] * self.sites / self.setup.agents).tolist()
        return Findings(sections, baseline=BaselineBits(up, down, "with dense sums"))

    def memory(self) -> int:
        up = max(query.statistics.itemsize for query in self.queries())
        down = max(query.arguments.itemsize for query in self.queries())
        return 8 * (up + down) + up * self.setup.agents * (4 if self.setup.links.secure else 2)


class _Answering(BatchLearner):
    """The sites' side."""

    def __init__(self, sites: dict[int, Stateful], questions: Sequence[type[Question]]) -> None:
        super().__init__(sites)
        self._sites, self._kinds = sites, {kind.name: kind for kind in questions}

    def learn(self, round: int, params: Vector, agents: Sequence[int], request: Request) -> Learnt:
        query = request.query
        if query == _DONE:
            return Learnt(None)
        if query.arguments.itemsize and request.arguments is None:
            raise ValueError(f"the question {query.name!r} must come with its arguments")
        question = self._kinds[query.name].from_arrays(request.arguments or {})
        answers = []
        for agent in agents:
            with blame(agent):
                answers.append(question.answer(self._sites[agent]))
        fields = query.statistics.names or ()
        return Learnt(None, {name: np.array([answer[name] for answer in answers]) for name in fields})

    def premises(self, agent: int, query: Query) -> Arrays:
        return self.state(agent) if query != _DONE and self._kinds[query.name].uses_kept else {}

    def state(self, agent: int) -> Arrays:
        return self._sites[agent].state()

    def restore(self, agent: int, state: Arrays) -> None:
        self._sites[agent].restore(state)


class _Inquirer(Aggregator):
    """The server's side. Its state is the inquiry's notes, which hold only totals."""

    _question: Question | None  # None once the inquiry has ended

    def __init__(self, approach: Inquiring[Any]) -> None:
        self._approach = approach
        self._learning_rounds, self._dense_bits = 0, np.zeros(2)
        self._go_on_from({})

    @property
    def finished(self) -> bool:
        return self._question is None

    def request(self, round: int) -> Request:
        if self._question is None:
            return Request(_DONE)
        return Request(self._approach.query_of[type(self._question)], self._question.to_arrays() or None)

    def combine(self, round: int, params: Vector, updates: Updates, statistics: Statistics) -> Vector:
        raise NotImplementedError("no question has an update")

    def survey(self, round: int, params: Vector, statistics: Statistics) -> Vector:
        if self.finished:
            return params
        query, before = statistics.query, dict(self._notes.arrays)
        was_learning = not self._notes.read(LEARNT)
        try:
            totals = {name: statistics.total(name) for name in query.statistics.names or ()}
            self._question = next_question(self._inquiry, totals)
        except BaseException:
            self._go_on_from(before)
            raise
        if was_learning:
            self._learning_rounds = round + 1
        self._dense_bits = np.add(self._dense_bits, [query.bits, 8 + 8 * query.arguments.itemsize])
        return self._approach.params(self._notes)

    def forget(self, agent: int) -> None:
        """Begin again, since the site may have come back with another log."""
        self._go_on_from({})

    def _go_on_from(self, arrays: Arrays) -> None:
        self._notes = Notes(self._approach.shape, arrays)
        self._inquiry = self._approach.inquiry(self._notes, self._approach.sites)
        self._question = next(self._inquiry, None)

    def state(self) -> Arrays:
        counters = {
            "learning_rounds": np.array(self._learning_rounds, np.int64),
            "dense_bits": self._dense_bits,
        }
        return counters | {_NOTES + name: array for name, array in self._notes.arrays.items()}

    def restore(self, state: Arrays) -> None:
        self._learning_rounds = int(saved_array(state, "learning_rounds", np.zeros((), np.int64)))
        self._dense_bits = saved_array(state, "dense_bits", self._dense_bits)
        try:
            self._go_on_from(under(_NOTES, state))
        except (IndexError, TypeError) as error:
            raise ValueError(f"its notes do not fit together: {error}") from None
