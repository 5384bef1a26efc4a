"""A result says whose data it holds."""

from dataclasses import replace

import cfrl
from cfrl.federation.contributors import Contributors


def test_a_result_names_its_sites_and_keeps_them_in_its_file(tmp_path):
    result = cfrl.run("NoisyGrid-5x5-v0", agents=3, rounds=1)
    assert result.contributors == [0, 1, 2]
    replace(result, _sections=(Contributors(("s0", "s1"), ("s2",), {"s2": 4}),)).save(tmp_path / "r.npz")
    loaded = cfrl.load(tmp_path / "r.npz")
    assert loaded.contributors == ["s0", "s1"]
    assert "2 of 3 sites; nothing from s2; s2 left after round 4" in str(loaded)
    assert "3 agents" not in str(loaded)
