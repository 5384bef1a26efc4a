"""Run examples/flower on Flower's own runtime, on 127.0.0.1, and compare its tables with those of `cfrl.run`.

It needs `pip install flwr` beside CompFedRL, and takes a few minutes: Flower polls.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import cfrl

APP = Path(__file__).parents[1] / "examples" / "flower"
ENVS = ["NoisyGrid-5x5-v0", "NoisyGrid-5x5w-v0"]
RUNS = [
    {"algorithm": "fewshot", "samples": 1000, "corrections": 3},
    {"compressor": "topk", "k": 10, "downlink": "topk", "downlink_k": 10, "rounds": 3},
]
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
PATIENCE = 900  # seconds for a run


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(home: Path, program: str, port: int, *arguments: str) -> Iterator[None]:
    """Keep one of Flower's services up, and then end it with all that it has started."""
    command = [program, "--insecure", "--host", "127.0.0.1", "--port", str(port), *arguments]
    with (log := home / f"{port}.log").open("w") as file:
        process = subprocess.Popen(command, cwd=home, stdout=file, stderr=file, start_new_session=True)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.5)
        yield
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def main() -> None:
    with ExitStack() as stack:
        home, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        os.environ.update(OFFLINE, FLWR_HOME=str(home), PATH=programs)
        link = f'[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        (home / "config.toml").write_text(link)
        stack.enter_context(running(home, "flower-superlink", port))
        for index, env in enumerate(ENVS):
            node = "--superlink", f"127.0.0.1:{port}", "--node-config", f'index={index} env="{env}"'
            stack.enter_context(running(home, "flower-supernode", free_port(), *node))

        for number, run in enumerate(RUNS):
            settings, out = run | {"agents": len(ENVS), "seed": 7}, home / f"table-{number}.npy"
            (config := home / "run.toml").write_text(f"settings = '{json.dumps(settings)}'\nout = '{out}'\n")
            began = time.monotonic()
            command = ["flwr", "run", str(APP), "here", "--stream", "--run-config", str(config)]
            subprocess.run(command, check=True, timeout=PATIENCE)
            expected = cfrl.run(ENVS, **settings)
            if not (out.exists() and np.array_equal(np.load(out), expected.q)):
                sys.exit(f"{run}: Flower did not give the table of cfrl.run")
            seconds = time.monotonic() - began
            print(f"{run}: the table of cfrl.run, bit for bit; {expected.rounds} rounds in {seconds:.0f} s")


if __name__ == "__main__":
    main()
