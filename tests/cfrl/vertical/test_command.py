import json
import re
import subprocess
import sys
from datetime import datetime, timedelta
from functools import partial

import pytest

from cfrl.cli import main
from cfrl.vertical import Federation, Settings
from cfrl.vertical.studies import comparisons


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_maze_is_solved_from_every_start_but_not_alone(capsys, tmp_path):
    (tmp_path / "map.txt").write_text("S.#.\n#...\n..#.\n.#G.\n")
    flags = (
        "--map-file map.txt --updates 300 --gamma 0.9 --seed 0 --json --progress --plot maze.png --out models"
    )
    assert main(["vertical", "maze", *flags.split()]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["success"]["federated"] == 1
    assert result["moves_over_optimal"]["federated"] <= 1.01
    assert result["success"]["alone"] < 0.5
    assert "100%" in printed.err
    assert (tmp_path / "maze.png").read_bytes().startswith(b"\x89PNG")
    assert list(Federation.load("models").parties) == ["row", "column"]


@pytest.fixture
def files(tmp_path):
    for name, kw in (("home", 3), ("roof", 1)):
        times = (datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(120))
        (tmp_path / f"{name}.csv").write_text("time,kW\n" + "".join(f"{time},{kw}\n" for time in times))
    return ["--households", "home.csv", "--pv", "roof.csv", "--plant", "fuel_price=0.1"]


def test_privacy_prints_what_the_coordinator_and_the_parties_recover(capsys, files, monkeypatch):
    monkeypatch.setattr(comparisons, "recovery", partial(comparisons.recovery, updates=2))
    assert main(["vertical", "microgrid", *files, "--updates", "2", "--privacy", "--no-progress"]) == 0
    assert re.search(r"home.load +0.00 +0.00 +0.00 \(0.00\) by power_company", capsys.readouterr().out)


def test_the_microgrid_reports_every_cost_on_a_users_files(capsys, tmp_path, files):
    assert main(["vertical", "microgrid", *files, "--updates", "2", "--json", "--plot", "day.svg"]) == 0
    result = json.loads(capsys.readouterr().out)
    cost = result["cost"]
    assert list(cost) == ["federated", "centralised", "local", "idle_batteries", "threshold_rule", "optimum"]
    assert [cost["idle_batteries"], cost["optimum"]] == pytest.approx([24 * (0.1 * 2 + 0.04 * 4)] * 2)
    assert cost["local"] == min(result["local_cost"].values()) >= cost["optimum"]
    assert list(result["uplink_bytes"]) == ["home", "power_company", "pv_company"]
    assert (result["settings"]["width"], result["settings"]["updates"]) == (1, 2)
    assert "discharging" in (tmp_path / "day.svg").read_text()


def test_without_json_it_prints_a_summary_and_draws(capsys, tmp_path):
    (tmp_path / "map.txt").write_text("S.G\n")
    assert main(["vertical", "maze", "--map-file", "map.txt", "--updates", "40", "--seed", "0"]) == 0
    assert "federated  100% reach the goal" in capsys.readouterr().out
    assert (tmp_path / "maze.png").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required"),
        (["maze", "--bits", "7"], "8, 16 or 32"),
        (["maze", "--plot", "nowhere/maze.png"], "does not exist"),
        (["microgrid", "--pv", "roof.csv"], "give both"),
        (["microgrid", "--households", "a.csv", "--pv", "b.csv"], "a.csv does not exist"),
        (["microgrid", "--plant", "tarif=1"], "did you mean 'tariff'"),
        (["microgrid", "--plant", "battery_hours=1.5"], "must be an integer"),
    ],
)
def test_a_mistake_gives_one_line(capsys, words, message):
    assert main(["vertical", *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_without_torch_the_rest_works_and_vertical_names_its_extra():
    code = "import sys; sys.modules['torch'] = None; from cfrl.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, "vertical", "maze"], capture_output=True, text=True)
    assert done.returncode == 2
    assert 'pip install ".[vertical]"' in done.stderr


def test_the_help_states_the_defaults_that_are_declared(capsys):
    with pytest.raises(SystemExit):
        main(["vertical", "maze", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    stated = re.findall(r"--(\w+) [A-Z]+ [^(\[]*?\(default: ([\d.]+)\)", text)
    assert len(stated) == 5
    assert {name: float(value) for name, value in stated} == {
        name: getattr(Settings(), name) for name, _ in stated
    }
