"""The reproduction: its figures against the paper's captions, its verdicts, and the command."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot

from cfrl.cli import main
from cfrl.experiments.job import Outcome
from cfrl.experiments.paper import measures, settings
from cfrl.experiments.paper.claims import CLAIMS
from cfrl.experiments.paper.drawing import draw
from cfrl.experiments.paper.figures import FIGURES
from cfrl.experiments.paper.report import claims_table
from cfrl.experiments.paper.reproduction import collect
from cfrl.experiments.paper.verdicts import Criterion, Finding

PAGE = Path(__file__).parents[3] / "docs" / "reproduction.md"


def shared(panel):
    """Return the settings that all curves of a panel have in common."""
    first, *others = (line.setting.grid().items() for line in panel.lines)
    return dict(set(first).intersection(*others))


@pytest.mark.parametrize(
    ("first", "map", "k"),
    [(1, "11x11", 50), (7, "5x5", 5), (11, "5x5w", 5), (15, "6x6w", 5), (19, "17x17w", 50)],
)
def test_the_figures_follow_the_papers_captions(first, map, k):
    top, sparsified = ({"compressor": name, "k": k} for name in ("topk", "sparsified"))
    long = {"rounds": 10_000, "local_epochs": 1}
    captions = [
        *({"agents": 50, "learning_rate": 0.01, "server_rate": 0.8, "local_epochs": K} for K in (1, 10)),
        {**top, "learning_rate": 0.01, "server_rate": 1},
        {**top, **long, "server_rate": 0.8},
        *({**family, **long, "agents": 50, "learning_rate": 0.1} for family in (top, sparsified)),
        *({**family, **long, "agents": 50, "server_rate": 0.8} for family in (top, sparsified)),
    ]
    panels = [panel for number in range(first, first + 4) for panel in FIGURES[number].panels]
    for panel, caption in zip(panels, captions, strict=True):
        assert shared(panel).items() >= {**caption, "env": f"NoisyGrid-{map}-v0", "gamma": 0.8}.items()
        assert len({line.look for line in panel.lines}) == len(panel.lines) >= 3
    assert list(FIGURES) == list(range(1, 23))


def test_figure_6_follows_its_caption():
    grids = [setting.grid() for setting in FIGURES[6].settings()]
    assert [grid["k"] for grid in grids] == [5, 5, 5, 50, 50]
    caption = {"agents": 50, "rounds": 1000, "local_epochs": 10, "learning_rate": 0.01, "server_rate": 0.8}
    assert all(grid.items() >= caption.items() for grid in grids)


def runs(*errors, bits=1, status="finished"):
    result = SimpleNamespace(rmse=np.array(errors), rounds=len(errors) - 1)
    result.uplink_bits = bits * np.arange(len(errors))
    return [Outcome(status, result)]


def test_the_measures_by_hand():
    slow, fast = runs(8, 7, 5, 4, 2.9, 2, bits=10), runs(8, 3, 1, 1, 1, 1, bits=5)
    assert measures.residual(runs(*[9] * 19, 1, 2)) == 1.5
    assert measures.rounds_to_halve(slow) == 3
    assert measures.rounds_saved(slow, fast) == 4  # both to 1.5 · 2
    assert measures.bits_saved(slow, fast) == 8
    blown = runs(8, 9, status="diverged")
    assert measures.residual(blown) == measures.rounds_to_halve(blown) == np.inf
    assert measures.rounds_saved(slow, blown) == 0


@pytest.mark.parametrize(
    ("failing", "universal", "verdict", "condition"),
    [
        ("", False, "holds", ""),
        ("ax ay az bx by bz", False, "fails", ""),
        ("ax ay az", False, "holds under a condition", "false on a"),
        ("ax bx", False, "holds under a condition", "false for x"),
        ("ay az bx by bz", False, "holds under a condition", "true only for x on a"),
        ("bz", True, "fails", "false for z on b"),
    ],
)
def test_verdicts_come_from_the_values_of_every_seed(failing, universal, verdict, condition):
    values = {(m, v): np.array([3, 2, 1 if m + v in failing else 4]) for m in "ab" for v in "xyz"}
    finding = Finding("6", "PaperClaim", "ratio", Criterion("at least 2", low=2), values, universal)
    assert (finding.verdict, finding.condition) == (verdict, condition)
    cases = f"| {6 - len(failing.split())} of 6 | **{verdict}**"
    assert cases in claims_table([finding])


def test_an_undefined_value_confirms_nothing():
    finding = Finding("6", "PaperClaim", "ratio", Criterion("any"), {("a", "x"): np.array([1, np.nan])})
    assert finding.verdict == "fails"
    assert "| 1, 1 undefined |" in claims_table([finding])


@pytest.fixture(scope="module")
def main_map():
    return collect([setting for claim in CLAIMS for setting in claim.settings(["11x11"])], seeds=1)


def test_the_verdicts_on_the_main_map_that_no_seed_changes(main_map):
    verdicts = {number: claim.judge(main_map, ["11x11"]).verdict for number, claim in enumerate(CLAIMS, 1)}
    expected = dict.fromkeys((1, 3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 14, 16), "holds")
    expected |= {2: "holds under a condition", 15: "fails", 17: "fails"}
    assert verdicts.items() >= expected.items()


def test_a_figure_shows_its_own_runs(main_map):
    figure = draw(1, FIGURES[1], main_map)
    ends = {line.get_label(): line.get_xydata()[-1] for line in figure.axes[0].lines}
    pyplot.close(figure)
    np.testing.assert_allclose(ends["FedRL (no compression)"], [1.55e8, 0.0068], rtol=0.3)
    np.testing.assert_allclose(ends["Top-5"], [2.05e6, 0.0074], rtol=0.3)
    np.testing.assert_allclose(ends["Sparsified-50"], [2.05e7, 0.018], rtol=0.3)


def test_the_command_writes_the_figures_and_the_report_and_shares_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(settings, "EPOCHS", 20)
    monkeypatch.setattr("cfrl.experiments.paper.reproduction._DPI", 30)
    for number in (1, 3, 4, *range(7, 23)):  # drawing takes a while, and these are like Figure 2
        monkeypatch.delitem(FIGURES, number)
    command = ["reproduce", "--out", str(tmp_path), "--seeds", "2"]
    assert main([*command, "--figure", "2"]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'figure-02.png'}\n"
    assert [path.name for path in tmp_path.glob("*.[pm]*")] == ["figure-02.png"]
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*")}

    assert main([*command, "--json"]) == 0
    printed, report = json.loads(capsys.readouterr().out), (tmp_path / "report.md").read_text("utf-8")
    pictures = re.findall(r"\]\((.*\.png)\)", report)
    assert pictures == sorted(path.name for path in tmp_path.glob("*.png"))
    assert len(pictures) == 3
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    assert f"from {len(list(tmp_path.glob('runs/*')))} runs" in report
    assert len(printed["claims"]) == len(CLAIMS) + 1
    for claim in printed["claims"]:
        assert re.search(rf"\| {re.escape(claim['claim'])} .* \*\*{claim['verdict']}\*\*", report)
        assert claim["claim"] in PAGE.read_text("utf-8")


@pytest.mark.parametrize("flags", [["--figure", "23"], ["--figure", "0"], ["--seeds", "0"]])
def test_a_mistake_gives_one_line(tmp_path, capsys, flags):
    assert main(["reproduce", "--out", str(tmp_path / "paper"), *flags]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert f"{flags[0][2:]} must be" in line
    assert not list(tmp_path.iterdir())
