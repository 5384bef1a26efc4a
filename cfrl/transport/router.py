"""A hub's open connections, by the names of their sites."""

from cfrl.transport.acceptor import Acceptor
from cfrl.transport.connections import Connection, Event


class Router:
    """Follows an acceptor's events. A site that has been refused is gone at once, and is heard no more."""

    def __init__(self, acceptor: Acceptor) -> None:
        self.acceptor = acceptor
        self.open: dict[str, Connection] = {}

    def receive(self, timeout: float) -> Event | None:
        """Return the next event, or None if there was none in time or it is of no concern.

        Every connection that was "opened" is later "closed", unless `refuse` has ended it.
        """
        event = self.acceptor.receive(timeout)
        if event is None:
            return None
        connection = event.connection
        if event.kind == "opened":
            self.open[connection.site] = connection
            return event
        if self.open.get(connection.site) is not connection:
            return None
        if event.kind == "closed" or connection.refused is not None:
            del self.open[connection.site]
            return Event("closed", connection)
        return event

    def send(self, site: str, data: bytes) -> None:
        """Send a message to a site, if it is connected."""
        if connection := self.open.get(site):
            connection.send(data)

    def refuse(self, site: str, reason: str) -> None:
        """Send a site away with the reason, if it is connected."""
        if connection := self.open.pop(site, None):
            connection.refuse(reason)
