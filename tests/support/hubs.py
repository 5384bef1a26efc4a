"""Hubs and sites on 127.0.0.1: as processes, forked from one that has imported the library, or as threads."""

import gc
import multiprocessing
import os
import queue
import shlex
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
from endpoints import PATIENCE, dial, error_of, next_event
from relay import free_address

import cfrl
import cfrl.cli
from cfrl.cli.sites import logging_to_stderr
from cfrl.network.messages import Ask, Kind
from cfrl.network.responder import Responder
from cfrl.transport.dialer import Dialer
from cfrl.transport.folder import HubFolder
from cfrl.transport.invitations import Invitation
from cfrl.transport.messages import pack_json
from cfrl.transport.status import read_status

GRID = "NoisyGrid-5x5-v0"
READY = {"token": 1, "first_round": 0, "accepts_change": False}

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("pytest", "cloudpickle", "pandas", "scipy.special", "scipy.sparse", "encodings.idna"),
        *("cryptography.hazmat.backends.openssl", "websockets.sync.client"),
        *("cfrl.cli", "cfrl.network", "cfrl.federation.secure"),
    ]
)


def until(condition, pause=0.01):
    """Return the first true value of a function."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(pause)
    return value


def all_end(*processes):
    """Wait for each to succeed, and return all that they have written."""
    return "".join(process.ends() for process in processes)


class Process:
    """Runs `cfrl LINE` or a function in `folder`. Its output adds up over its starts."""

    def __init__(self, folder, name, work):
        self._folder, self.name, self._work = folder, name, work
        self._log = folder / f"{name}.log"
        self._log.write_text("")
        self.start()

    def start(self):
        arguments = self._folder, self._log, cloudpickle.dumps(self._work)
        self._process = _CONTEXT.Process(target=_work, args=arguments, name=self.name, daemon=True)
        self._process.start()

    @property
    def alive(self):
        return self._process.is_alive()

    @property
    def output(self):
        return self._log.read_text()

    def signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join()

    def says(self, words):
        until(lambda: words in self.output or not self.alive)
        assert words in self.output, self.output

    def ends(self, status=0):
        """Wait for this exit status, and return the output."""
        self._process.join(PATIENCE)
        assert self._process.exitcode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output


def _work(folder, log, pickled):
    gc.freeze()  # or a collection would copy every page that the fork shares
    signal.alarm(2 * PATIENCE)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    if Path("hurry").exists():
        cfrl.network.site.NEXT_RUN_SECONDS = cfrl.network.site.OPTIONS_SECONDS = 0.1
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    if isinstance(work := cloudpickle.loads(pickled), str):
        sys.exit(cfrl.cli.main(shlex.split(work)))
    try:
        with logging_to_stderr({}):
            work()
    except ValueError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def in_threads(*works):
    """Run each function, on copies of its arguments, and raise the first error of any."""
    errors = queue.SimpleQueue()

    def attempt(work):
        try:
            work()
        except BaseException as error:
            errors.put(error)
        else:
            errors.put(None)

    for work in works:
        copy = cloudpickle.loads(cloudpickle.dumps(work))
        threading.Thread(target=attempt, args=[copy], daemon=True).start()
    for _ in works:
        if error := errors.get(timeout=PATIENCE):
            raise error


class Network(ExitStack):
    """A hub's folder, and processes that end with the `with`."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.hub, self.address = folder, folder / "hub", free_address()
        self._consent = {}

    def init(self, env=GRID, sites="north south", **keywords):
        """Make a hub whose updates are not masked, unless `secure` says otherwise. None is the default."""
        self.sites, keywords = sites.split(), {"address": self.address, "seed": 3, "secure": False} | keywords
        if keywords.get("algorithm") == "fewshot":
            del keywords["secure"]
        self._consent = {"secure": False} if keywords.get("secure") is False else {}
        cfrl.network.init(self.hub, env, sites=self.sites, **keywords)

    def hurry(self):
        """Let the sites that start from now on give up at once where they would look for a hub."""
        (self.folder / "hurry").touch()

    def start(self, name, work):
        self.callback((process := Process(self.folder, name, work)).kill)
        return process

    def serve(self, **keywords):
        return self.start("hub", partial(cfrl.network.serve, self.hub, listen=self.address, **keywords))

    def serve_until_told(self, **keywords):
        """Serve with a deadline that passes only at `pass_deadline`, however slow the machine is."""
        (marks := self.folder / "deadlines").touch()

        def work(folder=self.hub):
            clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000 * marks.stat().st_size)
            cfrl.network.exchange.time = clock
            cfrl.network.serve(folder, deadline=1000, **keywords)

        return self.start("hub", work)

    def pass_deadline(self):
        with (self.folder / "deadlines").open("a") as marks:
            marks.write("x")

    def join(self, site, env=GRID, state=None, **keywords):
        keywords = self._consent | keywords
        work = partial(cfrl.network.join, self.invitation(site), env, state=state or site, **keywords)
        return self.start(state or site, work)

    def join_and_die(self, site, round, exchange, env=GRID, **keywords):
        """Start a site that is killed when it is asked for that exchange, in a round counted from 0."""
        join = partial(cfrl.network.join, self.invitation(site), env, state=site, **self._consent | keywords)

        def work():
            respond = Responder.respond

            def respond_or_die(self, ask, start):
                if (ask.round, self._plan.exchanges[ask.exchange]) == (round, exchange):
                    signal.raise_signal(signal.SIGKILL)
                return respond(self, ask, start)

            Responder.respond = respond_or_die
            join()

        return self.start(site, work)

    def join_all(self, envs, **keywords):
        """Start the first sites, one for each problem."""
        return [self.join(site, env, **keywords) for site, env in zip(self.sites, envs, strict=False)]

    def revoke(self, site):
        HubFolder(self.hub).revoke(site)

    def run(self, envs=GRID, **own):
        """Take everybody to the end, in threads, and return the hub's result."""
        envs = envs if isinstance(envs, list) else [envs] * len(self.sites)
        join = partial(cfrl.network.join, **self._consent | own)
        sites = [
            partial(join, self.invitation(site), env, state=self.folder / site)
            for site, env in zip(self.sites, envs, strict=True)
        ]
        in_threads(partial(cfrl.network.serve, self.hub, listen=self.address, **own), *sites)
        return self.result()

    def invitation(self, site):
        return self.hub / "invitations" / f"{site}.json"

    def result(self, side="hub"):
        return cfrl.load(self.folder / side / "result.npz")

    def status(self):
        return read_status(HubFolder(self.hub))

    def hold(self, site, round):
        """Keep a site with the algorithm `Gated` in a round, counted from 0, until `release`."""
        (self.folder / f"{site}.holds.{round}").touch()

    def reaches(self, site, round):
        until((self.folder / f"{site}.in.{round}").exists)

    def release(self, site, round):
        (self.folder / f"{site}.holds.{round}").unlink()

    def dial(self, site):
        return dial(Invitation.read(self.invitation(site)), self.address)

    def puppet(self, site):
        return Puppet(self.enter_context(Dialer(Invitation.read(self.invitation(site)))))


@dataclass(frozen=True)
class Gated(cfrl.Algorithm):
    """Q-learning, which leaves a mark for each time that it learns, and can be held in a round."""

    rate: float = 0.1

    def local(self, q, agents):
        _pass_gate(agents.round)
        return self.rate * (agents.sample().bellman(q) - q)


@dataclass(frozen=True)
class GatedHub(Gated):
    """The hub too can be held, when it has a round's updates."""

    def combine(self, q, updates, server):
        _pass_gate(server.round)
        return q + updates.mean(axis=0)


def _pass_gate(round):
    if (side := multiprocessing.current_process().name) != "MainProcess":
        with open(f"{side}.in.{round}", "a") as marks:
            marks.write("x")
        until(lambda: not Path(f"{side}.holds.{round}").exists())


class Puppet:
    """A site in the test's own process, which sends what it is told to."""

    def __init__(self, dialer):
        self._dialer = dialer
        self.connection = next_event(dialer, "opened").connection
        self.announcement = self.hear()

    def hear(self):
        return next_event(self._dialer, "message").data

    def send(self, data):
        self.connection.send(data)

    def hello(self):
        claim = {"token": 1, "confirmed": 0, "answered": 0, "start": 0, "run": ""}
        self.send(pack_json(Kind.HELLO, claim))
        return self.hear()

    def first_question(self):
        self.hello()
        self.send(pack_json(Kind.READY, READY))
        return Ask.unpack(self.hear())

    def refusal(self):
        return error_of(self._dialer)
