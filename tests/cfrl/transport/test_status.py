"""`cfrl status --check`, as a monitor calls it."""

import time

from commands import command, mistake
from endpoints import dialer_of, next_event

from cfrl.transport.acceptor import Acceptor


def test_the_check_fails_only_while_an_unfinished_run_stands_still(make_hub, monkeypatch):
    hub = make_hub()

    def check(seconds=""):
        status, out, err = command(f"status {hub.path} --check {seconds}")
        assert out.startswith("Round")
        assert status == bool(err)
        return err

    def report(**run):
        acceptor.report(run)
        acceptor.status.write()

    assert "not being served" in check()
    with Acceptor(hub, 100) as acceptor, dialer_of(hub) as dialer:
        next_event(dialer, "opened")
        next_event(acceptor, "opened")
        report(waiting_for=["north"])
        assert not check()
        report(waiting_for=["north", "south"])
        assert "waits for south, not connected" in check()
        report(deadline=300)  # the round will close without it
        assert not check()

        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 1000)
        report(waiting_for=["north"])
        assert "no round has ended for" in check()
        assert not check(2000)
        report(round=1)
        assert not check()
        report(finished=True)
    assert not check()
    assert "--check must be" in mistake(f"status {hub.path} --check -1")
