"""What a site sends under `epsilon` hides each episode as well as the result says, and no better."""

import numpy as np
import pytest
from scipy import stats
from site_logs import lakes, log_of

import cfrl
from cfrl.algorithms.offline.bernstein.learners import PrivateSums
from cfrl.compressors import Identity
from cfrl.federation.sides import ExchangeName
from cfrl.federation.threads import Threads
from cfrl.network.keywords import pack_keywords
from cfrl.network.site_plan import plan_for
from cfrl.privacy import noise
from cfrl.problems import as_problem
from cfrl.problems.logs.agreement import Agreement
from cfrl.runs.planning import make_plan

LAKES = lakes()
PRIVATE = {"algorithm": "offline", "gamma": 0.9, "seed": 0, "epsilon": 3, "value_range": (0, 1)}
SHAPE = {"states": 2, "actions": 1}
OTHERS = [(0, 0, 0.5, None, True, 0)]


@pytest.fixture
def repeatable_keys(monkeypatch):
    monkeypatch.setattr(noise.secrets, "token_bytes", np.random.default_rng(0).bytes)


def releases(log, copies, **settings):
    """Return what many sites with one log would send, before any masks: (copies, releases, pairs)."""
    plan = make_plan(log, **PRIVATE | {"agents": copies} | settings)
    agents = plan.agents(range(copies), Threads())
    agents = agents._plain if plan.links.secure else agents
    values = dict.fromkeys(range(copies), Identity().encode(np.full(log.states, 0.5)))
    rounds = [agents.respond(round, ExchangeName.UPDATE, values) for round in range(plan.config.rounds)]
    kind = "<f8" if plan.links.secure else "<f4"
    sent = [[np.frombuffer(answers[site].data, kind) for answers in rounds] for site in range(copies)]
    return np.reshape(sent, (copies, -1, log.states * log.actions)), plan.method.privacy(plan.setup)


@pytest.mark.parametrize("settings", [{}, {"penalty": "bernstein", "dropout": 1e-9}], ids=str)
@pytest.mark.parametrize("halved", [False, True])
def test_an_audit_finds_no_more_than_epsilon_unless_the_noise_is_halved(
    monkeypatch, repeatable_keys, halved, settings
):
    if halved:
        make = noise.Noise.__init__
        monkeypatch.setattr(
            noise.Noise, "__init__", lambda self, deviation, *rest: make(self, deviation / 2, *rest)
        )
    # The worst episode: long, alone in its pair, and with rewards far beyond the range.
    canary, trials, delta = [(1, 0, 1e9, 1, False, 1)] * 5, 1500, 0.05
    without, with_it = (
        releases(log_of(rows, **SHAPE), trials, epsilon=1, delta=delta, rounds=2, **settings)[0][..., 1].sum(
            axis=1
        )
        for rows in (OTHERS, OTHERS + canary)
    )
    threshold = 1.3 * without.std()
    false, true = (
        stats.binomtest(int((sent > threshold).sum()), trials).proportion_ci(0.999)
        for sent in (without, with_it)
    )
    assert (np.log((true.low - delta) / false.high) > 1) == halved


def test_no_episode_moves_a_release_by_more_than_one():
    rng = np.random.default_rng(0)
    for length in (1, 2, 7, 40):
        episode = [
            (rng.integers(2), 0, rng.choice([-9, 0.3, 9]), rng.integers(2), rng.random() < 0.2, 1)
            for _ in range(length)
        ]
        before, after = (
            releases(log_of(rows, **SHAPE), 1, epsilon=1e6, rounds=2)[0][0]
            for rows in (OTHERS, OTHERS + episode)
        )
        counts, sums = np.linalg.norm(after - before, axis=1)
        assert counts == pytest.approx(1, abs=0.01)
        assert sums < 1.01


@pytest.mark.parametrize(
    ("settings", "count", "sharers"),
    [
        ({}, 2, 1),
        ({"penalty": "bernstein", "participation": 0.5}, 4, 1),
        ({"secure": True}, 2, 8),
        ({"secure": True, "quorum": 5}, 2, 8),
        ({"penalty": "bernstein", "secure": True, "quorum": 5}, 4, 5),
    ],
)
def test_every_entry_has_noise_sized_for_the_fewest_sites_in_a_sum(settings, count, sharers):
    sent, privacy = releases(log_of(OTHERS, states=5000, actions=1), 8, rounds=2, **settings)
    assert sent.shape[1] == privacy.releases == count
    np.testing.assert_allclose(
        sent[..., 1:].std(axis=(0, 2)), privacy.noise_multiplier / sharers**0.5, rtol=0.025
    )


@pytest.mark.parametrize(
    "settings", [{}, {"secure": True}, {"penalty": "bernstein", "secure": True, "quorum": 2}], ids=str
)
def test_a_private_run_learns(repeatable_keys, settings):
    moves = (
        [(0, 0, 0, 1, False), (1, 1, 1, None, True)],
        [(0, 1, 0.4, None, True)],
        [(0, 0, 0, 1, False), (1, 0, 0, None, True)],
    )
    rows = [(*step, episode) for episode in range(3000) for step in moves[episode % 3]]
    result = cfrl.run([log_of(rows, states=3, actions=2) for _ in range(3)], **PRIVATE | settings)
    np.testing.assert_allclose(result.q[:2], [[0.9, 0.4], [0, 1]], atol=0.03)
    assert result.policy_table()["guess"].tolist() == [False, False, True]
    assert result.policy_table().loc[2, ["action", "value", "count"]].isna().all()
    assert result.rounds == 12


@pytest.mark.parametrize("secure", [False, True])
def test_every_sum_covers_every_site(secure):
    """Each site has a state of its own."""
    logs = [
        log_of([(site, 0, 1, None, True, n) for n in range(50)], states=5, actions=1) for site in range(5)
    ]
    with pytest.warns(RuntimeWarning, match="participation and dropout do not apply"):
        result = cfrl.run(logs, **PRIVATE | {"epsilon": 1000, "participation": 0.4, "secure": secure})
    np.testing.assert_allclose(result.coverage.counts, 50, atol=2)


def test_under_masks_nothing_rounds_or_refuses_a_large_release(monkeypatch):
    """A site's release has only a share of the noise, so either would tell of its exact sums."""
    count = 2.0**33 + 100  # the nearest float32 is 2**33
    monkeypatch.setattr(PrivateSums, "_exact", lambda *_: np.full(2, count))
    logs = [log_of([(0, 0, site / 3, None, True, 0)], **SHAPE) for site in range(3)]
    result = cfrl.run(logs, **PRIVATE | {"secure": True, "secure_limit": 1, "rounds": 2})
    np.testing.assert_allclose(result.coverage.counts - 3 * count, 0, atol=20)


@pytest.mark.parametrize("secure", [False, True])
def test_a_result_depends_on_the_rows_through_the_releases_alone(monkeypatch, tmp_path, secure):
    monkeypatch.setattr(
        noise.Noise, "add", lambda self, release, question, vector: np.full(vector.shape, 99.0)
    )
    published = []
    for rows in (OTHERS, [*OTHERS, (1, 0, 1e6, None, True, 1)]):
        logs = [log_of(rows, **SHAPE), log_of([(1, 0, 0, None, True, 0)], **SHAPE)]
        result = cfrl.run(logs, secure=secure, **PRIVATE)
        result.save(tmp_path / "result.npz")
        with np.load(tmp_path / "result.npz") as file:
            published.append((str(result), {name: array.tobytes() for name, array in file.items()}))
    assert published[0] == published[1]


@pytest.mark.parametrize("state", [0, 1])
def test_a_hub_with_fewer_states_is_refused_whether_or_not_the_others_occur(state):
    run = {"keywords": pack_keywords({"epsilon": 1}), "agreement": Agreement.by_number(1, 1).to_json()}
    run["code"] = {}
    with pytest.raises(ValueError, match=r"must have all the states that were given for the log.* lacks 1"):
        plan_for(as_problem(log_of([(state, *OTHERS[0][1:])], **SHAPE)), run, None, {}, "north")


def test_the_guarantee_is_stated_and_stored_and_the_seed_does_not_give_the_noise(tmp_path):
    first, second = (cfrl.run(LAKES, **PRIVATE) for _ in range(2))
    assert (first.coverage.counts != second.coverage.counts).any()
    first.save(tmp_path / "run.npz")
    assert cfrl.load(tmp_path / "run.npz").privacy == first.privacy
    assert (first.privacy.epsilon, first.privacy.delta, first.privacy.releases) == (3, 1e-6, 12)
    assert "epsilon=3, delta=1e-06 for one episode" in str(first)
    assert cfrl.run(LAKES, "offline").privacy is None


def test_a_resumed_run_sends_the_same_releases_and_cannot_buy_more(tmp_path):
    path, copy = tmp_path / "run.ckpt", tmp_path / "copy.ckpt"
    early = cfrl.run(LAKES, checkpoint=path, callback=lambda round, q: round == 3, **PRIVATE)
    copy.write_bytes(path.read_bytes())
    with pytest.raises(ValueError, match="cannot change its rounds"):
        cfrl.run(LAKES, checkpoint=path, rounds=20, **PRIVATE)
    one, other = (cfrl.run(LAKES, checkpoint=file, **PRIVATE) for file in (path, copy))
    np.testing.assert_array_equal(one.q, other.q)
    assert one.rounds == 12
    assert early.privacy == one.privacy


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (LAKES, {"value_range": None}, "give value_range"),
        (log_of(OTHERS, actions=1), {}, "with states="),
        (log_of(OTHERS, states=1), {}, "with actions="),
        (log_of([OTHERS[0][:5]], **SHAPE), {}, "needs the column 'episode'"),
        (LAKES, {"epsilon": None, "delta": 1e-6}, "without epsilon"),
        (LAKES, {"epsilon": 0}, "epsilon must be"),
        (LAKES, {"delta": 1}, "delta must be"),
        (LAKES, {"rounds": 1}, "rounds must be"),
        ("FrozenLake-v1", {"algorithm": "compfedrl"}, "no setting 'epsilon'.*'offline'"),
    ],
)
def test_nothing_is_taken_from_the_data(env, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(env, **PRIVATE | settings)
