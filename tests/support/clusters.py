"""A real Dask scheduler and real worker processes, on 127.0.0.1 only.

    with Cluster(folder, workers=["a", "b"]) as cluster, cluster.client() as client:
        cluster.kill("a")
        cluster.start("a")

Each process is Dask's own command, in a folder of its own, and ends when the process that started it does.
Workers can import from this folder, but not from a test module.
"""

import json
import os
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE = 120  # seconds, for a machine under heavy load
_QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "OPENBLAS_NUM_THREADS": "1",
}


def wait_until(condition, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def stay_on_loopback():
    """Make this process refuse, before it happens, to look up, reach or listen on any other address."""

    def check(event, arguments):
        if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = arguments[0]
        else:
            return
        if host != HOST:
            raise RuntimeError(f"{event} on {host!r}, but tests stay on {HOST}")

    sys.addaudithook(check)


class Cluster:
    """A scheduler at `address`, and single-threaded workers by name.

    `environment` holds the variables with which another process, such as `cfrl --scheduler`, connects.
    """

    def __init__(self, folder, workers=("a", "b"), tls=False):
        self.folder, self._first_workers = Path(folder), workers
        self._protocol = "tls" if tls else "tcp"
        self.processes, self._clients = {}, []
        self.folder.mkdir(exist_ok=True)
        self._security, self.environment = _certificates(self.folder) if tls else (None, {})

    def __enter__(self):
        try:
            contact = self.folder / "scheduler.json"
            flags = ["--protocol", self._protocol, "--port", "0", "--scheduler-file", str(contact)]
            self._launch("scheduler", "scheduler", flags)
            wait_until(lambda: self._alive("scheduler") and _is_written(contact), "the scheduler")
            self.address = json.loads(contact.read_text())["address"]
            self._watcher = self.client()
            self.start(*self._first_workers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            for client in self._clients:
                client.close()
        finally:
            for name in list(self.processes):
                self.kill(name)

    def client(self, **options):
        """Return a new client, which is closed with the cluster at the latest."""
        from distributed import Client

        options = {"security": self._security, "timeout": PATIENCE, "set_as_default": False, **options}
        self._clients.append(Client(self.address, **options))
        return self._clients[-1]

    def workers(self):
        """Return the names of the workers that the scheduler knows."""
        info = self._watcher.sync(self._watcher.scheduler.identity, n_workers=-1)
        return {worker["name"] for worker in info["workers"].values()}

    def start(self, *names, port=0):
        """Start those of these workers that are not running, and wait until the scheduler has them."""
        new = [name for name in names if name not in self.processes]
        wait_until(lambda: self.workers().isdisjoint(new), "the scheduler to miss the killed workers")
        for name in new:
            flags = [self.address, "--name", name, "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
            flags += ["--worker-port", str(port), "--local-directory", str(self.folder / name)]
            self._launch(name, "worker", flags)
        wait_until(lambda: all(map(self._alive, names)) and self.workers() >= set(names), "the workers")

    def kill(self, name):
        """End a worker, or "scheduler", with SIGKILL."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()
        process.stdin.close()

    def _launch(self, name, command, flags):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
        with (home / "log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, __file__, command, *flags, *local],
                cwd=home,
                env={**os.environ, **_QUIET, **self.environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def _alive(self, name):
        assert self.processes[name].poll() is None, (self.folder / name / "log").read_text()
        return True


def _is_written(path):
    return path.exists() and path.read_text().endswith("}")


def _certificates(folder):
    """Return a client's security, and the same for every role as Dask's configuration."""
    from distributed import Security

    security, prefix = Security.temporary(), "DASK_DISTRIBUTED__COMM__"
    (certificate := folder / "certificate.pem").write_text(security.tls_ca_file)
    (key := folder / "key.pem").write_text(security.tls_client_key)
    environment = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": str(certificate)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        environment |= {f"{prefix}TLS__{role}__CERT": str(certificate), f"{prefix}TLS__{role}__KEY": str(key)}
    return security, environment


def _end_with_parent():
    os.read(0, 1)  # returns when the pipe's other end is closed
    os._exit(0)


if __name__ == "__main__":
    stay_on_loopback()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import_module(f"distributed.cli.dask_{sys.argv[1]}").main(sys.argv[2:])
