"""`metrics=`: the user's own numbers about the policy so far."""

import numpy as np
import pytest
from matplotlib import pyplot
from runs import assert_same_bits

import cfrl

ENV = "NoisyGrid-5x5-v0"
RUN = {"agents": 3, "gamma": 0.8, "seed": 0, "learning_rate": 0.1, "local_epochs": 2}
METRICS = {"top": lambda result: result.q.max(), "value": lambda result: cfrl.evaluate(ENV, result)}


def test_a_metric_sees_the_result_so_far_and_changes_nothing(tmp_path):
    result = cfrl.run(ENV, rounds=53, metrics=METRICS, **RUN)
    assert_same_bits(result, cfrl.run(ENV, rounds=53, **RUN))
    recorded = np.flatnonzero(~np.isnan(result.metrics["top"])).tolist()
    assert recorded == [*range(20), *range(20, 51, 2), 53]
    assert result.metrics["top"][22] == cfrl.run(ENV, rounds=22, **RUN).q.max()
    assert result.metrics["value"][-1] == pytest.approx(result.value)

    result.save(tmp_path / "run.npz")
    loaded = cfrl.load(tmp_path / "run.npz")
    assert loaded.to_frame().equals(result.to_frame())
    assert f"top {result.q.max():.4g}" in str(loaded)
    figure = loaded.plot("samples", "top")
    assert figure.axes[0].lines[0].get_xdata().tolist() == result.samples[recorded].tolist()
    pyplot.close(figure)


def test_a_checkpoint_keeps_the_series(tmp_path):
    for rounds in (6, 12):
        resumed = cfrl.run(
            ENV, rounds=rounds, metrics=METRICS, metrics_every=3, checkpoint=tmp_path / "c", **RUN
        )
    unbroken = cfrl.run(ENV, rounds=12, metrics=METRICS, metrics_every=3, **RUN)
    np.testing.assert_equal(resumed.metrics, unbroken.metrics)
    assert np.isfinite(resumed.metrics["top"]).sum() == 5


@pytest.mark.parametrize(
    "metrics",
    [[len], {1: len}, {"a": 3}, {"rmse": len}, {"a": lambda result: result.q}, {"a": lambda _: "1"}],
)
def test_a_bad_metric_is_named_before_the_first_round(metrics):
    with pytest.raises((TypeError, ValueError), match="metrics"):
        cfrl.run(ENV, metrics=metrics, callback=pytest.fail, **RUN)
