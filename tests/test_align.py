import json

import pytest

import geolip_lab as lab


@pytest.mark.slow
def test_models_align_with_themselves_better_than_with_others_and_those_than_chance(home, geolip):
    first, second, conv = (
        lab.train("smoke", {"model.n_layers": 2} | settings)["run_id"]
        for settings in ({}, {"seed": 1, "model.d_model": 24}, {"model.architecture": "conv"})
    )
    same = json.loads(geolip("align", first, first, "--json").stdout)
    assert [layer["explained"] for layer in same["layers"]] == pytest.approx([1, 1])
    assert (same["rows"], same["fitted"], same["scored"]) == ("position by position", 128, 128)
    for layer in lab.align(first, second)["layers"]:
        assert layer["shuffled"] < layer["explained"] < 0.99
    pooled = lab.align(conv, first)
    assert pooled["rows"] == "averaged over positions"
    assert pooled["layers"][-1]["shuffled"] < 0.05 < pooled["layers"][-1]["explained"]
