import copy
import dataclasses
import multiprocessing

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from vertical_teams import SHAPES, SMALL, experience, make_federation, make_party, run_party, views, weights

from cfrl.vertical import Coordinator, Federation, Party, ProtocolError, Settings, coordinate, take_part
from cfrl.vertical.learning.networks import Trainer
from cfrl.vertical.learning.q_learning import HUBER_THRESHOLD, REWARD_THRESHOLD, REWARD_WEIGHT


def one_piece_gradients(federation, rows):
    """Differentiate the whole network at once, with the loss written out afresh."""
    members = {**federation.parties, "hub": federation.coordinator}
    online = {name: copy.deepcopy(member.model) for name, member in members.items()}
    target = {name: member.trainer.target for name, member in members.items()}
    data = {name: [torch.as_tensor(part[rows]) for part in experience(name)] for name in SHAPES}
    settings = federation.settings

    def sent(mid_product):
        # Each of three parties gets 42 of the 127 levels of 8 bits. The gradient passes through the rounding.
        rounding = (42 * mid_product).round() / 42 - mid_product
        return mid_product + rounding.detach() if settings.bits == 8 else mid_product

    def heads(models, column):
        total = sum(sent(torch.tanh(models[name].encoder(data[name][column]))) for name in SHAPES)
        features = models["hub"](total)
        return [models[name].head(torch.cat([features, data[name][column]], 1)) for name in ("home", "plant")]

    def taken(values, name):
        return values[torch.arange(len(rows)), data[name][2]]

    def dueling(head):
        return head[:, :1] + head[:, 1:] - head[:, 1:].mean(1, keepdim=True)

    def best(values, masks):
        return values.masked_fill(~masks, -torch.inf).max(1).values

    (home, plant), (next_home, next_plant) = heads(online, 0), heads(target, 4)
    guess = plant[:, 1:].detach()
    q = taken(dueling(home), "home")
    q = q + plant[:, 0] + taken(guess, "plant") - best(guess, data["plant"][1])
    future = best(dueling(next_home), data["home"][5]) + next_plant[:, 0]
    paid = {name: settings.reward_scale * data[name][3] for name in SHAPES}
    goal = sum(paid.values()) + settings.gamma * torch.where(data["home"][6], 0, future)
    huber = nn.HuberLoss("none", HUBER_THRESHOLD)
    own = nn.HuberLoss("none", REWARD_THRESHOLD)(
        REWARD_WEIGHT * taken(plant[:, 1:], "plant"), REWARD_WEIGHT * paid["plant"]
    )
    own = own * (data["plant"][1].sum(1) > 1)
    for model in online.values():
        model.zero_grad()
    sizes = [(online[name].encoder(data[name][0]).square().mean(0) + 1e-6).sqrt().sum() for name in SHAPES]
    ((huber(q, goal) + own).mean() + settings.penalty * sum(sizes)).backward()
    return {name: [weight.grad for weight in model.parameters()] for name, model in online.items()}


def test_the_optimiser_is_adam_with_a_falling_rate():
    ours = nn.Linear(3, 2)
    theirs, trainer = copy.deepcopy(ours), Trainer(ours, Settings(updates=4, learning_rate=0.1))
    adam = torch.optim.Adam(theirs.parameters(), fused=True)
    for update in range(3):
        trainer.clear()
        for model in (ours, theirs):
            model.zero_grad()
            model(torch.full((3,), update - 0.5)).square().sum().backward()
        adam.param_groups[0]["lr"] = 0.1 * (1 - update / 4)
        adam.step()
        trainer.step()
        assert torch.equal(ours.weight, theirs.weight)


def test_sixteen_bits_give_nearly_the_same_gradients_in_half_the_bytes():
    exact, halved = (make_federation(dataclasses.replace(SMALL, bits=b, batch_size=4096)) for b in (32, 16))
    for federation in (exact, halved):
        federation.learn()
    for name, party in exact.parties.items():
        for weight, other in zip(
            party.model.parameters(), halved.parties[name].model.parameters(), strict=True
        ):
            assert (weight.grad - other.grad).norm() <= 0.005 * weight.grad.norm()
        for way in ("uplink_bytes", "downlink_bytes"):
            assert getattr(halved, way)[name] / getattr(exact, way)[name] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("bits", "penalty"), [(32, 0), (8, 0), (32, 0.1)])
def test_the_gradients_are_those_of_the_network_in_one_piece(bits, penalty):
    settings = dataclasses.replace(
        SMALL, bits=bits, batch_size=32, reward_scale=0.7, hidden=16, penalty=penalty
    )
    federation = make_federation(
        settings, {"sun": nn.Sequential(nn.Linear(1, 6), nn.GELU(), nn.Linear(6, 4))}
    )
    for _ in range(4):  # After the first update the target networks differ from the trained ones.
        rows = copy.deepcopy(federation.parties["home"]._batches).integers(20, size=32)
        expected = one_piece_gradients(federation, rows)
        federation.learn()
        for name, member in {**federation.parties, "hub": federation.coordinator}.items():
            for (part, weight), gradient in zip(member.model.named_parameters(), expected[name], strict=True):
                if part.startswith("fallback"):  # It has a loss of its own.
                    continue
                assert gradient.abs().max() > 1e-4
                torch.testing.assert_close(weight.grad, gradient, rtol=0, atol=2e-6)


def test_separate_processes_end_with_the_same_weights_and_actions():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cfrl.vertical"])
    lines, reports, processes = {}, {}, []
    for name in SHAPES:
        (lines[name], far), (reports[name], report) = context.Pipe(), context.Pipe()
        processes.append(context.Process(target=run_party, args=(name, far, report, 5), daemon=True))
        processes[-1].start()
    coordinator, together = Coordinator(SHAPES, SMALL, seed=0), make_federation()
    coordinate(coordinator.connect(), lines)
    for _ in range(5):
        coordinate(coordinator.learn(), lines)
        together.learn()
    coordinate(coordinator.act(), lines)
    actions, fingerprints = together.choose(views(), explore=False), set()
    for name, report in reports.items():
        assert report.poll(60)
        fingerprint, learnt, chosen = report.recv()
        fingerprints.add(fingerprint)
        np.testing.assert_array_equal(learnt, weights(together.parties[name]))
        np.testing.assert_array_equal(chosen, actions[name])
        assert not np.array_equal(learnt, weights(make_party(name)))
    np.testing.assert_array_equal(weights(coordinator), weights(together.coordinator))
    assert len(fingerprints) == 1
    assert together.parties["sun"].fingerprint not in fingerprints
    for process in processes:
        process.join(60)
        assert process.exitcode == 0


@pytest.mark.parametrize("closed", [False, True])
def test_a_silent_or_departed_peer_is_reported(closed):
    near, far = multiprocessing.Pipe()
    if closed:
        far.close()
    with pytest.raises(ProtocolError, match="from 'home' is missing"):
        coordinate(Coordinator(SHAPES).connect(), {"home": near}, timeout=0.01)
    with pytest.raises(ProtocolError, match="from the coordinator is missing"):
        take_part(make_party("home").connect(), near, timeout=0.01)


@pytest.mark.parametrize("bits", [8, 32])
def test_the_bytes_are_those_of_the_sums_and_nothing_else(bits):
    federation = make_federation(dataclasses.replace(SMALL, bits=bits))
    up, down = dict(federation.uplink_bytes), dict(federation.downlink_bytes)
    federation.learn()
    federation.choose(views(), explore=False)
    rows, width, outputs = SMALL.batch_size, SMALL.width, SMALL.outputs
    sent = (2 * rows + 20) * width * bits // 8 + 8 * rows + 4 * rows * outputs + 4 * 34
    for name in SHAPES:
        for_acting = 0 if name == "sun" else 4 * ((2 * rows + 20) * outputs + rows)
        assert federation.uplink_bytes[name] - up[name] == sent
        assert federation.downlink_bytes[name] - down[name] == for_acting + 4 * rows * width + 4 * 26


def test_noise_is_added_by_every_party_when_acting_and_when_learning():
    sums = {}
    for noise in (0.0, 0.2):
        federation = make_federation(dataclasses.replace(SMALL, noise=noise, width=64))
        seen = sums[noise] = []
        federation.coordinator.model.register_forward_pre_hook(
            lambda _, x, seen=seen: seen.append(x[0].detach())
        )
        federation.choose(views(), explore=False)
        federation.learn()
    for clean, noisy in zip(sums[0.0], sums[0.2], strict=True):
        assert (noisy - clean).std().item() == pytest.approx(0.2 * 3**0.5, rel=0.1)


@pytest.mark.parametrize(("setting", "message", "width"), [("noise", 0, SMALL.width), ("error_noise", 2, 1)])
def test_every_party_adds_the_same_noise_to_the_rows_of_twins(setting, message, width):
    totals = []
    for deviation in (0, 0.2):
        federation = make_federation(
            dataclasses.replace(SMALL, **{setting: deviation}, twins=2, batch_size=2000)
        )
        with federation.coordinator._connected_link.recording() as heard:
            federation.learn()
        totals.append(heard[message])
    first, second = (totals[1] - totals[0]).reshape(-1, 2, width).swapaxes(0, 1)
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert first.std() == pytest.approx(0.2 * 3**0.5, rel=0.1)


@pytest.mark.parametrize("explore", [False, True])
def test_only_allowed_actions_are_chosen(explore):
    for name, actions in make_federation().choose(views(), explore=explore).items():
        assert views()[name][1][np.arange(20), actions].all()


def test_a_misspelt_party_is_not_taken_for_one_that_has_left():
    federation, seen = make_federation(), {"home": [0, 0, 0], "plant": [0, 0]}
    with pytest.raises(ValueError, match="did you mean 'sun'"):
        federation.act({**seen, "sunn": [1]})
    assert federation.act({**seen, "common": 1}).keys() == seen.keys()
    assert federation.act({**seen, "sun": [1], "state": 1}).keys() == SHAPES.keys()


def test_an_overflow_leaves_the_weights_alone_and_fresh_keys_recover():
    federation = make_federation(dataclasses.replace(SMALL, reward_scale=1e9))
    members = [federation.coordinator, *federation.parties.values()]
    before = [weights(member) for member in members]
    with pytest.raises(ProtocolError, match=r"overflow: the rewards and Q-values of 'home'.*reward_scale"):
        federation.learn()
    for member, old in zip(members, before, strict=True):
        np.testing.assert_array_equal(weights(member), old)
    federation.connect()
    assert federation.choose(views(), explore=False).keys() == SHAPES.keys()


def test_buffers_that_are_out_of_line_are_refused():
    federation = make_federation()
    federation.parties["sun"].record(*experience("sun", 1))
    with pytest.raises(ProtocolError, match="'sun' and 'home' have recorded different numbers"):
        federation.learn()


def test_members_must_agree_on_the_settings():
    parties = [make_party(name) for name in SHAPES]
    with pytest.raises(ProtocolError, match="'home' has width=4, but the coordinator has 5"):
        Federation(Coordinator(SHAPES, dataclasses.replace(SMALL, width=5)), parties)


def test_unusual_encoders_train_and_then_act_without_randomness():
    encoders = {
        "home": nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)),
        "plant": nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.LazyLinear(4)),
        "sun": nn.ZeroPad1d((0, 3)),
    }
    federation = make_federation(encoders=encoders)
    federation.learn()
    assert encoders["home"][1].num_batches_tracked == 1
    first, second = (federation.choose(views(), explore=False)["home"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert encoders["home"][1].num_batches_tracked == 1


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.zeros((20, 2)), r"must have shape \(3,\)"),
        (0, np.full((20, 3), np.nan), "observation of 'home' is not finite"),
        (1, np.ones((20, 2)), "masks of 'home'"),
        (2, np.full(20, 3), "outside its action space"),
        (2, np.full(20, 1.5), "outside its action space"),
        (3, np.full(20, np.inf), "reward of 'home' is not finite"),
        (3, np.zeros(19), "each of 20 rows"),
    ],
)
def test_bad_experience_is_refused(column, value, message):
    parts = list(experience("home"))
    parts[column] = value
    with pytest.raises(ValueError, match=message):
        make_party("home").record(*parts)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Coordinator(["a"]), "2 to 100 parties"),
        (lambda: Coordinator(["a", "a"]), "must differ"),
        (lambda: Coordinator("ab"), "list of names"),
        (lambda: Coordinator(["a", "b"], {"width": 3}), "settings must be"),
        (lambda: Party("a", spaces.Box(0, 1, (2,)), seed=-1), "seed must be"),
        (lambda: Party("a", spaces.MultiBinary(3)), "must be a Box.*flatten"),
        (lambda: Party("a", spaces.Box(0, 1, (2,)), spaces.Box(0, 1)), "must be Discrete"),
        (lambda: make_party("home", encoder=nn.Linear(3, 5)), r"to shape \(2, 4\), got \(2, 5\)"),
        (lambda: make_party("home", encoder=nn.Linear(2, 4)), "but failed"),
        (lambda: next(make_party("home").learn()), "connect first"),
    ],
)
def test_bad_members_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
