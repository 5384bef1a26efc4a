"""Logs that taught a policy are recognised after they have changed, and other logs are not."""

import numpy as np
import pandas as pd
import pytest

import cfrl
from cfrl.problems.logs.gain import FLATTERED, UNTRACED
from cfrl.problems.logs.marks import Hits, is_beyond_chance, look_up, marks_of

pytestmark = pytest.mark.filterwarnings("ignore:the policy was learnt", "ignore:the logs' coverage")


def fleet(seed, buses=40, months=25):
    """Rewards of 0 or 1 that have nothing to do with the action."""
    rng, rows = np.random.default_rng(seed), buses * months
    frame = pd.DataFrame({"episode": np.arange(rows) // months, "step": np.arange(rows) % months})
    for name, labels in (("state", list("ABCDEFGH")), ("action", ["keep", "mend"]), ("reward", [0, 1])):
        frame[name] = rng.choice(labels, rows)
    return frame


def read(frame):
    return cfrl.read_log(frame, ends="last")


def is_recognised(old, new):
    marks = np.any([marks_of(read(frame)) for frame in old], axis=0)
    hits = Hits(*np.sum([look_up(read(frame), marks) for frame in new], axis=0))
    return hits.same > 0 or is_beyond_chance(hits, marks)


CHANGES = {
    "one more month": lambda frame: (frame[frame.step < 24], frame),
    "a sliding year": lambda frame: (frame[frame.step < 24], frame[frame.step > 0]),
    "the oldest buses removed": lambda frame: (frame, frame[frame.episode >= 10]),
    "new buses": lambda frame: (frame[frame.episode >= 20], frame),
    "a cell corrected": lambda frame: (frame, frame.assign(reward=frame.reward.where(frame.index > 0, 7))),
    "a new label": lambda frame: (frame, frame.assign(state=frame.state.where(frame.index > 0, "0"))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_logs_are_recognised(change):
    for seed in range(5):
        old, new = zip(*(CHANGES[change](fleet([seed, site])) for site in range(3)), strict=True)
        assert is_recognised(old, new)


@pytest.mark.parametrize("sites", [1, 3, 120])
def test_other_logs_are_not_however_full_the_marks_are(sites):
    old, new = ([fleet([year, site], buses=8) for site in range(sites)] for year in (0, 1))
    assert not is_recognised(old, new)
    assert is_recognised(old, [frame[frame.step < 24] for frame in old])


def test_so_are_logs_whose_episodes_names_do_not_follow_the_time():
    for seed in range(5):
        frame = fleet(seed, buses=400, months=3)
        frame["episode"] = np.random.default_rng(seed).permutation(400).repeat(3)
        assert is_recognised([frame[:1050]], [frame[150:]])


def test_stretches_that_recur_in_any_log_are_no_sign():
    def quiet(seed):
        frame = fleet(seed)
        frame.loc[frame.episode >= 8, ["state", "action", "reward"]] = "A", "keep", 0
        return frame

    assert not any(is_recognised([quiet(seed)], [quiet(seed + 100)]) for seed in range(10))


def corridor(seed, episodes, slips):
    """Nearly all episodes are the same 13 steps."""
    rows = np.arange(13 * episodes)
    slipped = np.random.default_rng(seed).random(len(rows)) < slips
    return pd.DataFrame(
        {"episode": rows // 13, "step": rows % 13, "state": rows % 13, "action": 1 * slipped, "reward": -1}
    )


@pytest.mark.parametrize("slips", [0.002, 0.01])
def test_logs_of_a_routine_that_seldom_varies_are_not_taken_for_each_other(slips):
    for seed in range(10):
        old, new = ([corridor([seed, year, site], 300, slips) for site in range(5)] for year in (0, 1))
        assert not is_recognised(old, new)
        assert is_recognised(old, old)
        assert is_recognised([frame[: 13 * 280] for frame in old], old)


def test_nor_are_sorted_logs_of_the_same_length():
    def ordered(seed):
        frame = fleet(seed, buses=20_000, months=1).sort_values(["state", "action", "reward"])
        return frame.assign(episode=np.arange(len(frame)))

    assert not any(is_recognised([ordered(seed)], [ordered(seed + 100)]) for seed in range(5))


def test_last_months_policy_is_not_judged_by_this_months_files():
    frames = [fleet(site) for site in range(3)]
    result = cfrl.run([read(frame[frame.step < 24]) for frame in frames], gamma=0.8)
    assert cfrl.evaluate(list(map(read, frames)), result).verdict.reason == FLATTERED
    assert not cfrl.evaluate(read(fleet(3)), result).verdict.reason


def test_a_private_policy_gets_a_gain_and_no_verdict(tmp_path):
    labels = {"states": list("ABCDEFGH"), "actions": ["keep", "mend"]}
    logs = [cfrl.read_log(fleet(site, buses=4000, months=1), ends="last", **labels) for site in range(2)]
    result = cfrl.run(logs, gamma=0.5, epsilon=8, value_range=(0, 2))
    result.save_policy(path := tmp_path / "policy.csv")
    for policy in (result, path):
        verdict = cfrl.evaluate(logs, policy, 0.5).verdict
        assert (verdict.reason, verdict.gain is not None) == (UNTRACED, True)
