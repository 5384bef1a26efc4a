"""The page for a board."""

import dataclasses
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from commands import mistake, output
from measured_logs import clinic, decisions
from site_logs import LAKES, bandit, learn

import cfrl
from cfrl.federation.contributors import Contributors
from cfrl.results.config import Config
from cfrl.results.report.page import render

HOSTILE = '<img src=x onerror="document.title=1">{{ 7*7 }}</td><script>document.title=2</script>'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    """The text and the tables' rows under each heading's id, and all tags."""

    def __init__(self, html):
        super().__init__()
        self.tags, self._texts, self.rows, self._section, self._cell = [], {}, {}, "top", None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("h2", "div") and "id" in dict(attributes):
            self._section = dict(attributes)["id"]
        if tag == "tr":
            self.rows.setdefault(self._section, []).append([])
        self._cell = "" if tag in ("td", "th") else self._cell

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[self._section][-1].append(self._cell)
            self._cell = None

    def handle_data(self, data):
        self._texts[self._section] = self._texts.get(self._section, "") + data
        self._cell = None if self._cell is None else self._cell + data

    def __getitem__(self, section):
        return " ".join(self._texts[section].split())


def cases(busy="busy", better="new"):
    """Return logs of four kinds of case. In two, the rarer action is better."""
    return [
        bandit({"old": (100, 200), better: (54, 60)}, "quiet"),
        bandit({"old": (500, 1000), better: (270, 300), "odd": (1, 7)}, busy),
        bandit({"old": (450, 500), better: (50, 100)}, "fine"),
        bandit({"old": (2, 3)}, "rare"),
    ]


@pytest.fixture(scope="module")
def result():
    return learn(cases())


@pytest.fixture(scope="module")
def hostile():
    return dataclasses.replace(learn(cases(HOSTILE, HOSTILE + "\u202e")), name=HOSTILE)


def on_hub(result, sites, **settings):
    config = Config({**result.config, **settings})
    return dataclasses.replace(result, engine="hub", config=config, _sections=(*result._sections, sites))


def test_the_verdict_and_the_departures_with_the_busiest_first(result):
    page = Page(render(result))
    assert "The policy is better than today's practice" in page["verdict"]
    assert "{:+.3g} to {:+.3g}".format(*result.gain.interval) in page["verdict"]
    assert [tag for tag, _ in page.tags].count("svg") == 1
    rows = [row for row in page.rows["departures"] if len(row) == 7][1:]
    assert [row[:6] for row in rows] == [
        ["busy", "old", "new", "1,300", "1,000", "300"],
        ["quiet", "old", "new", "260", "200", "60"],
    ]
    assert 0.25 < float(rows[0][6]) < 0.4
    assert ["old", "new", "1,200"] in page.rows["departures"]
    assert ["rare", "old"] in page.rows["departures"]
    assert "Actions that nobody tried" in page["limits"]


def test_no_small_count_can_be_read_or_worked_out(result):
    page = Page(render(result))
    assert "of the 2,163 decisions" in page["departures"]  # without the 7 odd ones
    assert not {"7", "3", "1,307"} & {cell for row in page.rows["departures"] for cell in row}
    assert "busy" in Page(render(result._for_members()))["departures"]


def test_the_other_verdicts():
    unsure = Page(render(learn([bandit({"old": (50, 100), "new": (11, 20)})])))
    assert "is not shown to be better" in unsure["verdict"]
    few = Page(render(learn([bandit({"old": (2, 4)})])))
    assert "cannot be judged" in few["verdict"]
    assert "at least 10 episodes" in few["verdict"]
    private = Page(render(learn(LAKES, epsilon=3, value_range=(0, 1))))
    assert "cannot be judged" in private["verdict"]
    assert "ε = 3 and δ = 1e-06" in private["privacy"]


def test_where_it_leaves_the_decision():
    assert Page(render(learn(LAKES))).rows["left"] == [["state"], ["5"], ["7"], ["11"], ["12"], ["15"]]


def test_who_contributed_and_what_they_could_see(result):
    assert "on one computer" in Page(render(result))["privacy"]
    masked = Page(
        render(on_hub(result, Contributors(("north", "south"), ("east",), {"east": 3}), secure=True))
    )
    assert "2 of 3 sites: north, south. It holds nothing from east." in masked["contributors"]
    for words in ("no single site's", "With only two sites", "A site left", "no mathematical guarantee"):
        assert words in masked["privacy"]
    plain = Page(render(on_hub(result, Contributors(("a", "b", "c")), secure=False)))["privacy"]
    assert "each site's own counts and sums" in plain
    assert "no single site's" not in plain


def test_what_has_changed(result):
    earlier = learn(
        [bandit({"OLD": (900, 1000), "new": (9, 30)}, "busy"), bandit({"x": (9, 30)}, "gone")], 0.5
    )
    rows = Page(render(result, earlier)).rows["changes"]
    assert ["Setting gamma", "0.5", "0.95"] in rows
    assert rows[rows.index(["state", "Earlier", "Now"]) + 1 :] == [
        ["busy", "old", "new"],
        ["fine", "left to practice", "old"],
        ["quiet", "left to practice", "new"],
        ["rare", "left to practice", "old"],
        ["gone", "x", "left to practice"],
    ]
    assert "changed in 0 of the 4" in Page(render(result, result))["changes"]


def test_measurements():
    now = learn([decisions(clinic(0))])
    reverse = learn([decisions(clinic(1).assign(reward=lambda rows: -rows.reward))])
    page = Page(render(now, reverse))
    assert "Its choice depends on: kg." in page["departures"]
    bands = [row for row in page.rows["departures"] if row[0] == "kg"]
    counts = [int(row[4]) for row in bands]
    assert counts == sorted(counts, reverse=True)
    assert {row[3] for row in bands if row[1].startswith("86 to")} == {"treat 100%"}
    assert ["92", "wait", "treat"] in page.rows["changes"]


def test_only_a_long_label_may_be_broken_within_a_word_in_print():
    page = render(learn(cases(busy="intensive_care_unit_north")))
    assert '<td class="long">intensive_care_unit_north</td>' in page
    assert "<td>new</td>" in page


def test_a_run_on_an_environment():
    grid = cfrl.run("NoisyGrid-5x5-v0", compressor="topk", k=10, agents=5, seed=0)
    page = Page(render(grid, cfrl.run("NoisyGrid-5x5-v0", agents=2, rounds=1, seed=0)))
    assert f"worth {grid.value:.4g}" in page["verdict"]
    assert f"{grid.total_bits[-1]:,.0f} bits in all" in page["bits"]
    assert [tag for tag, _ in page.tags].count("svg") == 2
    assert ["State", "Earlier", "Now"] in page.rows["changes"]
    pole = cfrl.run("CartPole-v1", "linear", agents=2, rounds=3, seed=0)
    assert re.search(r"earns [\d.]+ in an episode.*fresh episodes", Page(render(pole))["verdict"])


def test_labels_stay_text_and_nothing_is_loaded(hostile):
    html = render(on_hub(hostile, Contributors((HOSTILE, "b", "c"))), hostile)
    page = Page(html)
    assert [HOSTILE, "old", HOSTILE + r"\u202e"] in [row[:3] for row in page.rows["departures"]]
    assert not {"script", "img", "link", "iframe", "a"} & {tag for tag, _ in page.tags}
    targets = [value for _, own in page.tags for name, value in own.items() if name.endswith(("href", "src"))]
    assert all(target.startswith("#") for target in targets)
    assert "default-src 'none'" in html


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parents[2].glob("samples/result*.npz")), ids=lambda p: p.name
)
def test_results_of_earlier_releases(sample, tmp_path):
    output(f"report {sample} --out {tmp_path}/page.html")
    assert "The result holds the data of" in Page((tmp_path / "page.html").read_text("utf-8"))["contributors"]


def test_the_command(result, tmp_path):
    result.save(path := tmp_path / "result.npz")
    assert output(f"report {path}") == f"{tmp_path}/result.html\n"
    cfrl.run("NoisyGrid-5x5-v0", agents=2, rounds=1, seed=0).save(grid := tmp_path / "grid.npz")
    assert "--against is a result for an environment" in mistake(f"report {path} --against {grid}")
    assert "must end in .html" in mistake(f"report {path} --out {path}")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_in_a_browser(hostile, tmp_path):
    (page := tmp_path / "page.html").write_text(render(hostile), "utf-8")
    # The page allows no script, so one beside it measures it in a frame as narrow as a phone.
    (tmp_path / "phone.html").write_text(
        '<iframe src="page.html" width="360" onload="const inner = this.contentDocument;'
        "document.body.textContent = [inner.documentElement.scrollWidth <= 360, inner.images.length,"
        "inner.title.startsWith('Report'), inner.querySelector('svg').clientHeight > 50]\"></iframe>"
    )
    offline = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    browser = [CHROMIUM, "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}/profile"]
    browser += [*offline, "--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"]

    def run(*arguments):
        return subprocess.run([*browser, *arguments], capture_output=True, text=True, timeout=200, check=True)

    assert "true,0,true,true" in run("--dump-dom", (tmp_path / "phone.html").as_uri()).stdout
    run(f"--print-to-pdf={tmp_path}/page.pdf", page.as_uri())
    assert 1 <= len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "page.pdf").read_bytes())) <= 4
