"""Both ends of a connection, in the test's own process."""

from websockets.sync.client import connect

from cfrl.transport.certificates import site_context
from cfrl.transport.connections import PROTOCOL
from cfrl.transport.dialer import Dialer
from cfrl.transport.invitations import Invitation

PATIENCE = 90  # seconds, after which a wait fails


def invitation_of(folder, site="north"):
    return Invitation.read(folder.invitation(site))


def dialer_of(folder, site="north", **keywords):
    return Dialer(invitation_of(folder, site), **keywords)


def next_event(endpoint, kind):
    while (event := endpoint.receive(PATIENCE)) and event.kind != kind:
        pass
    assert event, f"no event was {kind}"
    return event


def assert_carries(dialer, acceptor, data=b"hello"):
    next_event(dialer, "opened").connection.send(data)
    assert next_event(acceptor, "message").data == data


def error_of(dialer):
    """Return why a dialer gives up."""
    try:
        next_event(dialer, "nothing")
    except ValueError as error:
        return str(error)


def dial(invitation, address=None, version=PROTOCOL):
    """Return a bare connection, which keeps to no rule."""
    return connect(
        f"wss://{address or invitation.address}/cfrl/{version}/{invitation.site}",
        ssl=site_context(invitation.certificate),
        additional_headers={"Authorization": f"Bearer {invitation.secret}"},
        proxy=None,
        close_timeout=0.1,
    )
