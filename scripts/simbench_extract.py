"""Make the microgrid's hourly profiles from the SimBench wheel.

    pip download --no-deps simbench==1.6.3
    python scripts/simbench_extract.py simbench-1.6.3-py3-none-any.whl cfrl/vertical/data/simbench.csv.gz

SimBench has a row for every quarter of an hour of 2016, stamped with German summer time. Averaging each four
rows gives hours of standard time, 24 in every day.
"""

import argparse
import zipfile

import pandas as pd

FOLDER = "simbench/networks/1-complete_data-mixed-all-0-sw"
HOUSEHOLDS = ["H0-A", "H0-B", "H0-C", "H0-G"]
MEAN_LOAD_KW = 0.75
PEAK_PV_KW = 12.0


def hourly(wheel: zipfile.ZipFile, table: str, columns: list[str]) -> pd.DataFrame:
    """Return the hourly means of some columns of a SimBench table."""
    with wheel.open(f"{FOLDER}/{table}.csv") as file:
        quarters = pd.read_csv(file, sep=";", usecols=columns)[columns]
    return quarters.groupby(quarters.index // 4).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the microgrid's hourly profiles.")
    parser.add_argument("wheel")
    parser.add_argument("out")
    arguments = parser.parse_args()
    with zipfile.ZipFile(arguments.wheel) as wheel:
        loads = hourly(wheel, "LoadProfile", [f"{name}_pload" for name in HOUSEHOLDS])
        pv = hourly(wheel, "RESProfile", ["PV3"])
    kw = (loads * MEAN_LOAD_KW / loads.mean()).set_axis(HOUSEHOLDS, axis=1).join(pv * PEAK_PV_KW / pv.max())
    watts = (1000 * kw).round().astype(int)
    watts.to_csv(arguments.out, index=False, lineterminator="\n", compression={"method": "gzip", "mtime": 0})


if __name__ == "__main__":
    main()
