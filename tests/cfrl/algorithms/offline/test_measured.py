"""Learning a function of measurements from logs, and acting on records with it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from commands import mistake, output
from measured_logs import BEST_GAIN, clinic, decisions, learn, two_visits

import cfrl
from cfrl.algorithms.offline.measured.departures import Departures

NEW = pd.DataFrame({"kg": np.r_[60:76, 85:101] + 0.5})
RIGHT = np.where(NEW.kg > 80, "treat", "wait").tolist()


@pytest.fixture(scope="module")
def clinics():
    return [decisions(clinic(seed)) for seed in range(3)]


@pytest.fixture(scope="module")
def result(clinics):
    return learn(clinics)


@pytest.fixture(scope="module")
def trial():
    return learn([two_visits(0), two_visits(1)])


def test_the_policy_and_its_gain(result):
    assert result.act(NEW).tolist() == RIGHT
    low, high = result.gain.interval
    assert 0.15 < low < BEST_GAIN < high + 0.02 < 0.26
    assert (result.verdict.better, result.gain.cross_fitted, result.gain.episodes) == (True, True, 4500)
    assert result.rounds <= 60
    assert result.uplink_bits[-1] < 8e6


def test_a_dose_that_acts_within_what_would_be_one_bin(trial):
    assert trial.act({"visit": 1, "pressure": 150.5}) == trial.act((150.5, 1)) == "dose"
    assert trial.act({"visit": 2, "pressure": 130}, default="as usual") == "as usual"
    assert trial.gain.interval[0] < 0.445 < trial.gain.interval[1] < 0.52
    assert trial.gain.practice == pytest.approx(0.445, abs=0.04)


def test_the_forms_of_a_record(result, trial):
    rows = pd.DataFrame(
        {"Visit": ["1", 1, 1, 7], "note": "x", "pressure": ["150,5", 150, "NA", 150]}, list("abcd")
    )
    assert trial.act(rows, default="-").to_dict() == {"a": "dose", "b": "dose", "c": "-", "d": "-"}
    assert trial.act(rows.loc["a"]) == trial.act(next(rows.itertuples())) == "dose"
    assert trial.act(rows[:0]).empty
    assert [result.act(kg) for kg in (90, np.float32(90), [90], np.array([70.0]))] == ["treat"] * 3 + ["wait"]
    assert result.act(90, action_mask=[0, 1]) == "wait"
    for record, message in (
        ({"kg": "heavy"}, "'kg' must be a number"),
        ({"lb": 1}, "column 'kg'"),
        ((1, 2), "one record"),
    ):
        with pytest.raises(ValueError, match=message):
            result.act(record)


def test_records_outside_the_logs_are_left_to_practice(result):
    assert [result.act(kg, default="?") for kg in (5, 200, 1e30, np.inf, np.nan, None)] == ["?"] * 6


def test_a_column_of_vectors():
    frame = clinic(0).assign(state=lambda rows: [np.array([kg, 1.5]) for kg in rows.kg])
    learnt = learn(decisions(frame.drop(columns="kg")))
    asked = pd.DataFrame({"state": [np.array([95, 1.5]), np.array([65, 1.5])]})
    assert learnt.act(asked).tolist() == [learnt.act({"state": [95, 1.5]}), learnt.act([65, 1.5])]
    assert learnt.act(asked).tolist() == ["treat", "wait"]


@pytest.mark.parametrize(
    "change",
    [lambda kg: kg * 1e-9, lambda kg: 1.7e9 + 1e4 * kg, lambda kg: np.exp(kg / 4), lambda kg: -1 / kg**8],
)
def test_neither_the_unit_nor_the_skew_matters(change):
    frame = clinic(0, 3000)
    assert learn(decisions(frame.assign(kg=change(frame.kg)))).act(change(NEW)).tolist() == RIGHT


def test_irrelevant_columns_blanks_and_wild_values_do_no_harm():
    def with_junk(frame, rng):
        junk = {f"lab{number}": rng.lognormal(0, 1 + number % 3, len(frame)) for number in range(20)}
        return frame.assign(**junk, lb=2.2 * frame.kg, ward=rng.choice(list("abc"), len(frame)), none=np.nan)

    rng, frame = np.random.default_rng(1), clinic(0, 3000)
    frame.loc[::9, "kg"], frame.loc[5, "kg"] = np.nan, 1e12
    learnt = learn(decisions(with_junk(frame, rng), measurements=["none"]))
    assert learnt.act(with_junk(NEW, rng).assign(lab3=None)).tolist() == RIGHT
    assert "inputs  'kg'; passed over" in str(learnt) or "inputs  'lb'; passed over" in str(learnt)


def test_two_measurements_that_matter_only_together():
    rng = np.random.default_rng(0)
    x, y, other = rng.uniform(-1, 1, (3, 3000))
    action = rng.integers(2, size=3000)
    learnt = learn(
        decisions(pd.DataFrame({"x": x, "y": y, "z": other, "action": action, "reward": action * x * y}))
    )
    assert [learnt.act((x, y, 0)) for x in (-0.6, 0.6) for y in (-0.6, 0.6)] == [1, 0, 0, 1]


def test_two_measurements_that_matter_only_by_their_difference():
    rng = np.random.default_rng(0)
    rival = rng.normal(100, 30, 6000)
    price, action = rival + rng.normal(0, 0.3, 6000), rng.integers(2, size=6000)
    reward = action * (price - rival) + rng.normal(0, 0.3, 6000)
    learnt = learn(
        decisions(pd.DataFrame({"price": price, "rival": rival, "action": action, "reward": reward}))
    )
    assert [learnt.act((own + step, own)) for own in (80, 120) for step in (-0.5, 0.5)] == [0, 1, 0, 1]


def test_a_function_that_is_found_worse_than_practice_decides_nothing(tmp_path):
    """Practice knows a band that is too narrow for the features."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    needed = np.abs(x) < 0.25
    action = np.where(rng.random(len(x)) < 0.1, rng.random(len(x)) < 0.5, needed)
    reward = needed + 0.5 * (action == needed) + rng.normal(0, 0.1, len(x))
    learnt = learn(decisions(pd.DataFrame({"x": x, "action": action.astype(int), "reward": reward})))
    assert learnt.act(pd.DataFrame({"x": x})).isna().all()
    assert "since what was learnt may do harm" in learnt.verdict.reason
    learnt.save(saved := tmp_path / "result.npz")
    output(f"report {saved} --out {tmp_path / 'page.html'}")
    assert "no advice for any record" in (tmp_path / "page.html").read_text("utf-8")


def test_a_rule_on_many_columns_is_not_beaten_by_blurring_it():
    """Practice treats if any of six values is high. Treating costs 0.1, and a high value pays 1."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(12_000, 6)), columns=list("abcdef"))
    high = (frame > 1.2).any(axis=1)
    action = np.where(rng.random(len(frame)) < 0.2, rng.random(len(frame)) < 0.5, high).astype(int)
    frame = frame.assign(action=action, reward=rng.normal(high - 0.1 * action, 0.3))
    log = decisions(frame)
    learnt = learn(log)
    assert learnt._section(Departures).left == 1
    assert "add a column that says what the rule advises" in learnt.verdict.reason
    with pytest.warns(RuntimeWarning, match="cross-fitted"):
        assert cfrl.evaluate(log, learnt).verdict.reason.startswith("the policy leaves every decision")
    assert cfrl.evaluate(log, {1: 1.0}, 0.99).gain.interval[0] < -0.1 * (1 - action.mean())

    advised = learn(decisions(frame.assign(advice=np.where(high, "treat", "wait"))), pessimism=0.01)
    assert advised.verdict.better
    assert advised.gain.value == pytest.approx(0.1 * action.mean(), abs=0.03)


def test_sharing_rounds_changes_no_result(monkeypatch, clinics, result):
    monkeypatch.setattr("cfrl.algorithms.offline.measured.approach.side_by_side", lambda *_: iter(()))
    in_turn = learn(clinics)
    assert (in_turn.q.tobytes(), in_turn.gain) == (result.q.tobytes(), result.gain)
    assert result.rounds <= 60 < in_turn.rounds


def test_labels_beside_measurements():
    frame = clinic(0, 4000).assign(ward=np.tile(["east", "west"], 2000))
    frame["reward"] *= np.where(frame.ward == "east", 1, -1)
    learnt = learn(decisions(frame))
    assert [learnt.act({"kg": 95, "ward": ward}) for ward in ("East", "west", "north")] == [
        "treat",
        "wait",
        None,
    ]


def test_scaling_the_rewards_changes_no_action(clinics, result):
    scaled = learn([dataclasses.replace(log, reward=log.reward * 15e6) for log in clinics], secure=True)
    asked = pd.DataFrame({"kg": np.linspace(50, 110, 200)})
    assert scaled.act(asked, default="-").equals(result.act(asked, default="-"))
    assert scaled.gain.value == pytest.approx(15e6 * result.gain.value, rel=0.01)


def test_a_strict_rule_is_left_alone():
    learnt = learn(decisions(clinic(0, 4000, lambda kg: kg > 90)))
    assert learnt.act(pd.DataFrame({"kg": np.linspace(60, 100, 400)})).isna().all()
    assert learnt.gain is None
    assert "hardly explores" in learnt.verdict.reason


def test_only_where_practice_explores_is_anything_decided():
    learnt = learn(decisions(clinic(0, 6000, lambda kg: 0.5 * (kg < 95))))
    assert [learnt.act(kg) for kg in (70, 88, 108)] == ["wait", "treat", None]


def with_level(seed, level, habit):
    """Treating loses 0.1 at every site."""
    frame = clinic(seed, 2000, habit)
    noise = np.random.default_rng([seed, 1]).normal(0, 0.3, len(frame))
    return decisions(
        frame.assign(reward=level - 0.1 * (frame.action == "treat") + noise), actions=["treat", "wait"]
    )


def test_a_sites_level_is_not_credited_to_the_action_that_it_prefers():
    learnt = learn([with_level(0, 0.9, 0.9), with_level(1, 0.4, 0.1)])
    assert set(learnt.act(NEW)) == {"wait"}
    low, high = learnt.gain.interval
    assert 0 < low < 0.05 < high < 0.15  # crediting the level would show a loss of 0.15


def test_sites_with_no_action_in_common_show_nothing():
    learnt = learn([with_level(0, 0.9, 1), with_level(1, 0.4, 0)])
    assert learnt.act(NEW).isna().all()
    assert "each site keeps to its own actions" in learnt.verdict.reason


@pytest.mark.parametrize("rows", [1, 2, 9, 30])
def test_logs_that_are_too_short(rows):
    learnt = learn([decisions(clinic(0, rows).assign(reward=0.0)), decisions(clinic(1, 1))])
    assert not learnt.verdict.better


def test_masks_and_a_checkpoint_change_nothing(tmp_path, clinics, result):
    masked = learn(clinics, secure=True)
    assert masked.q == pytest.approx(result.q, abs=1e-4)
    assert masked.gain.interval == pytest.approx(result.gain.interval, abs=1e-4)
    for stop in (3, 8, 15, 28, 40, 58):
        early = learn(
            clinics, checkpoint=tmp_path / "run", callback=lambda round, _, stop=stop: round == stop
        )
        assert (early.rounds, early.gain) == (stop, None)
    resumed = learn(clinics, checkpoint=tmp_path / "run")
    assert resumed.q.tobytes() == result.q.tobytes()
    assert resumed.gain == result.gain


def test_a_run_that_is_cut_short_decides_nothing(tmp_path, clinics):
    learn(clinics, rounds=2).save(tmp_path / "early.npz")
    assert cfrl.load(tmp_path / "early.npz").act(NEW).isna().all()


def test_a_saved_result(tmp_path, trial):
    trial.save(tmp_path / "result.npz")
    loaded = cfrl.load(tmp_path / "result.npz")
    assert (str(loaded), loaded.gain, loaded.act((150, 1))) == (str(trial), trial.gain, "dose")


def test_where_the_policy_departs_from_practice(result):
    departures = result._section(Departures)
    assert departures.switches.sum() == 4500
    assert departures.changed == pytest.approx(0.5, abs=0.03)
    rows = departures.practice[:8].sum(axis=1)
    assert rows.sum() == 4500
    assert departures.practice[:8, 0] / rows == pytest.approx(0.5, abs=0.1)
    assert (departures.policy[:8, 0] / rows).round().tolist() == [0] * 4 + [1] * 4
    assert departures.groups(result._policy)[3:5] == [("kg", "74 to 80"), ("kg", "80 to 86")]
    shown = result._for_members()._section(Departures)
    assert not ((shown.policy > 0) & (shown.policy < 10)).any()


def test_cartpole_from_a_sloppy_rule():
    logs = [
        cfrl.collect("CartPole-v1", lambda seen: [0.15, 0.85][:: 1 if seen[3] > 0 else -1], 40, seed)
        for seed in range(2)
    ]
    assert sum(map(len, logs)) / 80 < 160
    assert cfrl.evaluate("CartPole-v1", learn(logs), gamma=1, episodes=10, seed=0).value > 300


def test_what_is_refused(clinics):
    with pytest.raises(ValueError, match=r"epsilon is for states that are labels: .* no noise"):
        learn(clinics, epsilon=3)
    with pytest.raises(ValueError, match="is for tables"):
        learn(clinics, penalty="bernstein")
    frame = clinic(0, 900)
    with pytest.raises(ValueError, match=r"measurements=\['age'\]"):
        decisions(frame.assign(age=np.arange(900) % 50))
    with pytest.raises(ValueError, match="'postcode' has 300"):
        learn(decisions(frame.assign(postcode=[f"p{row % 300}" for row in range(900)])))
    with pytest.raises(ValueError, match="at most 64 actions"):
        learn(decisions(frame.assign(action=np.arange(900) % 65)))


def test_the_command(tmp_path):
    clinic(0).to_csv(path := tmp_path / "clinic.csv", index=False)
    line = f"run {path} --algorithm offline --column state=kg --ends every"
    assert "verdict better than practice: a gain of +0." in output(line)
    assert "measurements" in mistake(f"{line} --policy {tmp_path}/policy.csv")
