"""Doing something for each of some agents, on several threads where that pays."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from cfrl.errors import blame

Answer = TypeVar("Answer")


class Threads:
    """The threads that the agents of one process may use."""

    def __init__(self, most: int = 1) -> None:
        self.most = most
        self.cancelled = False  # set from another thread, when nobody waits for the answers any more

    def check_cancelled(self) -> None:
        """Raise if cancelled. Long work calls this now and then, as Ctrl-C reaches only the main thread."""
        if self.cancelled:
            raise CancelledError

    def map(
        self, work: Callable[[int], Answer], agents: Sequence[int], in_kernels: bool
    ) -> dict[int, Answer]:
        """Return each agent's answer. Threads pay only if the work is mostly `in_kernels`, without the GIL.

        They last for this call only: a pool that is kept hangs in a forked child.
        """
        waiting = iter(agents)

        def take_turns() -> dict[int, Answer]:
            answers = {}
            for agent in waiting:
                with blame(agent):
                    answers[agent] = work(agent)
            return answers

        helpers = min(self.most, len(agents)) - 1 if in_kernels else 0
        if not helpers:
            return take_turns()
        with ThreadPoolExecutor(helpers) as pool:
            try:
                others = [pool.submit(take_turns) for _ in range(helpers)]
                answers = take_turns()
                for other in others:
                    answers |= other.result()
            except BaseException:
                list(waiting)  # which leaves the other threads no agent to take
                self.cancelled = True
                raise
        return {agent: answers[agent] for agent in agents}
