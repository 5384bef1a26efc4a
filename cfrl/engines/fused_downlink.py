"""The fused kernel's compressed downlink, with the state that the agent-and-server loop has."""

import numpy as np

from cfrl.compressors.base import Compressed
from cfrl.federation.downlink import Broadcaster, Downlink, framed
from cfrl.io.archive import Arrays
from cython_ext.broadcasts import Broadcasts


class FusedDownlink:
    """Both ends at once: whoever is asked hears the broadcast, so the server knows what each agent holds."""

    def __init__(self, downlink: Downlink, agents: int) -> None:
        link = downlink.link
        assert link.built_in is not None
        self._downlink, self._compressor = downlink, link.built_in
        self._restored = b"", np.zeros(0, np.int64)  # a checkpoint's backlog: its bytes, and each part's bits
        self.kernel = Broadcasts(
            link.built_in._kernel(link.size),
            downlink.start,
            seed=link.streams.root,
            purpose=link.purpose,
            factor=float(downlink.factor),
            agents=agents,
        )

    def server_state(self) -> Arrays:
        """Return the state of a `Broadcaster`."""
        made = self.kernel.missed(lambda *sent: framed(self._compressor._write(Compressed(*sent))))
        data, bits = self._restored
        dropped = len(bits) + len(made) - self.kernel.backlog
        backlog = b"".join([data[bits[:dropped].sum() // 8 :], *(part.data for part in made)])
        return {
            "held": self.kernel.held,
            "heard": self.kernel.heard,
            "backlog": np.frombuffer(backlog, np.uint8),
            "backlog_bits": np.array([*bits[dropped:], *(part.bits for part in made)], np.int64),
        }

    def agent_states(self) -> list[Arrays]:
        """Return each agent's part of the state of a `RoundAgents` that holds them all."""
        shared = {"held": self.kernel.held, "heard": np.array(self.kernel.heard.max())}
        return [shared | {"answered": np.array(heard)} for heard in self.kernel.heard]

    def restore(self, state: Arrays) -> None:
        """Undo `server_state`."""
        checked = Broadcaster(self._downlink, len(self.kernel.heard))
        checked.restore(state)
        state = checked.state()
        self.kernel.held[:], self.kernel.heard[:] = state["held"], state["heard"]
        self._restored = state["backlog"].tobytes(), state["backlog_bits"]
        self.kernel.restore(state["backlog_bits"])
