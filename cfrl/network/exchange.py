"""When an exchange may close: who has answered, who is waited for, and for how long."""

import math
import time
from collections.abc import Callable, Collection, Iterator

from cfrl.federation.batches import Payloads
from cfrl.network.messages import Answer


class Exchange:
    """One broadcast and its answers. It needs `fewest` of them.

    The clock starts once so many sites can be reached. `used` has the seconds that each site has taken
    earlier in the round, since the deadline is that of a whole round.
    """

    def __init__(
        self,
        round: int,
        number: int,
        messages: Payloads,
        fewest: int,
        deadline: float | None,
        used: dict[int, float],
    ) -> None:
        self.round, self.number, self.messages, self.fewest = round, number, messages, fewest
        self._deadline, self._used, self._began = deadline or math.inf, used, math.inf
        self.answers: dict[int, Answer] = {}
        self.awaited = set(messages)
        self.lost: set[int] = set()  # those that cannot answer, unless the round begins again
        self.needed: set[int] = set()  # if there are any, it does not close until one of these has answered
        self.bits_down: dict[int, int] = {}
        self._reached: set[int] = set()
        self._opened = time.monotonic()

    def wants(self, site: int) -> bool:
        """Return whether an answer from this site would be taken."""
        return site in self.messages and site not in self.answers and site not in self.lost

    def reach(self, site: int) -> None:
        """Hear that a site whose answer is wanted is connected."""
        self.awaited.add(site)
        self._reached.add(site)
        if len(self._reached) >= self.fewest:
            self._began = min(self._began, time.monotonic())

    def take(self, site: int, answer: Answer | None) -> None:
        """Take a site's answer, or hear that it has none."""
        self.awaited.discard(site)
        if answer is None:
            self.lost.add(site)
        else:
            self.answers[site] = answer
            self._used[site] = self._used.get(site, 0) + max(0, time.monotonic() - self._began)

    def seconds_left(self) -> float:
        """Return how long to wait for more answers; at most 0 if it can close."""
        if self._lacks_answers():
            return math.inf
        if not self.awaited:
            return 0
        used = min(self._used.get(site, 0) for site in self.awaited) if self.number else 0
        return self._began + self._deadline - used - time.monotonic()

    def is_stuck(self, others: Callable[[], Collection[int]], tries: int) -> bool:
        """Return whether the round must begin again, given the `others` that could then take part.

        Patience doubles with each try, or sites that are all slow might take turns for ever.
        """
        if self._deadline == math.inf:
            return bool(self.lost)
        if len(self.messages) - len(self.lost) < self.fewest:
            return True
        overdue = time.monotonic() > self._began + self._deadline * 2 ** min(tries, 50)
        return overdue and len(self.answers) < self.fewest <= len(self.answers) + len(others())

    def missing(self) -> Iterator[int]:
        """Yield the sites that hold it up."""
        below = self._lacks_answers()
        yield from (site for site in self.messages if (self.wants(site) if below else site in self.awaited))

    def is_overdue(self, deadline: float) -> bool:
        """Return whether it has been open for so many seconds."""
        return time.monotonic() > self._opened + deadline

    def _lacks_answers(self) -> bool:
        if self.needed and self.needed.isdisjoint(self.answers):
            return True
        return len(self.answers) < self.fewest
