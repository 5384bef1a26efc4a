"""A microgrid whose parties are separate processes, each with at most one meter file, that meet at a hub.

    python examples/microgrid_hosts.py [UPDATES]

Its 20 updates only show the parts at work; the library's default of 4000 takes some minutes.
Writes home_1.csv and the other meter files, and a folder for the hub and for each party.
"""

import multiprocessing
import socket
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd

from cfrl.vertical import Coordinator, Federation, Microgrid, Party, Profiles, hosts, read_profiles

HOMES = ["home_1", "home_2", "home_3", "home_4"]
PARTIES = [*HOMES, "power_company", "pv_company"]
DAYS = {"first": "2016-01-01", "last": "2016-12-31"}


def write_meter_files():
    """Stand in for the parties' own exports."""
    profiles = Profiles.simbench()
    hours = pd.date_range(DAYS["first"], periods=24 * len(profiles), freq="h", name="time")
    for name, kw in zip([*HOMES, "pv_company"], [*profiles.loads.values(), profiles.pv], strict=True):
        pd.DataFrame({"kW": kw.ravel()}, hours).to_csv(f"{name}.csv")


def be_party(name):
    """All that runs on a party's host. It needs its invitation, and its own file."""
    if name == "power_company":
        side = gymnasium.make("MicrogridPowerCompany-v0", **DAYS)
    else:
        kind = "MicrogridHousehold-v0" if name in HOMES else "MicrogridPVCompany-v0"
        side = gymnasium.make(kind, meter=f"{name}.csv", **DAYS)
    hosts.join(f"hub/invitations/{name}.json", side, state=name, timeout=120)


def main(updates):
    if not Path("hub").exists():  # or else carry on
        write_meter_files()
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        hosts.init("hub", address=address, sites=PARTIES, updates=updates, timeout=120)

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cfrl.vertical.hosts", "pandas"])  # PyTorch loads once
    processes = [context.Process(target=be_party, args=(name,), daemon=True) for name in PARTIES]
    for process in processes:
        process.start()
    hosts.serve("hub")
    for process in processes:
        process.join()

    # Only to score the result, bring the models and the files together.
    parties = [Party.load(f"{name}/party.npz") for name in PARTIES]
    federation = Federation(Coordinator.load("hub/coordinator.npz"), parties)
    env = Microgrid(read_profiles([f"{name}.csv" for name in HOMES], "pv_company.csv"), "test")
    days = federation.play(env, [{"day": day} for day in env.days])
    cost = np.mean([day.cost for day in days])
    print(f"After {federation.settings.updates} updates, a test day costs {cost:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
