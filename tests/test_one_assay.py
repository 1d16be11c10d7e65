"""Learning within one assay, and suggesting what to measure next."""

import random

import numpy as np
import pytest

import geolip_lab as lab
from geolip_data import DataError
from geolip_data.protein import AMINO_ACIDS, Encoder, every_substitution, load_proteins
from geolip_data.protein.within import site_folds
from geolip_experiments.config import load_config

SEQUENCE = "".join(random.Random(0).choices(AMINO_ACIDS, k=23))
OILY = set("ACFILMVW")


def fitness(mutant):
    """In units far from those of a standard score."""
    return 50 + 10 * (mutant[-1] in OILY) + 5 * np.sin(int(mutant[1:-1]) / 3)


@pytest.fixture
def assay(home, tmp_path):
    """Its residues are numbered from 101, and no oily residue was tried at the fifth."""
    try:
        Encoder(load_config("protein").data.encoder)
    except DataError as error:
        pytest.skip(f"the encoder cannot be loaded: {error}")
    rng, rows = random.Random(0), ["mutant,score"]
    for m in every_substitution(SEQUENCE):
        if rng.random() < 0.6 and not (m[1:-1] == "5" and m[-1] in OILY):
            rows.append(f"{m[0]}{int(m[1:-1]) + 100}{m[-1]},{fitness(m) + rng.gauss(0, 1)}")
    (tmp_path / "scan.fasta").write_text(f">scan\n{SEQUENCE}\n")
    (path := tmp_path / "scan.csv").write_text("\n".join(rows))
    return {"data.source": path, "data.offset": 100, "data.marginals": "unmasked"}


def test_it_suggests_fit_variants_that_were_not_measured(assay):
    run = lab.train("protein", assay | {"data.folds": 3, "data.test_fraction": 0})
    assert run["metrics"]["val/spearman"] > 0.85
    assert [each["predictor"] for each in run["baselines"]] == ["linear", "zero_shot"]
    top = lab.suggest(run["run_id"], 5)["predictions"]
    assert len(top) == 5 and all(each["input"][-1] in OILY for each in top)
    assert top[0]["input"][1:-1] in ("104", "105", "106")
    every, measured = (
        lab.suggest(run["run_id"], 999)["predictions"],
        assay["data.source"].read_text(),
    )
    assert len(every) + measured.count("\n") == 23 * 19
    assert not any(f"{each['input']}," in measured for each in every)
    truth = [fitness(f"_{int(e['input'][1:-1]) - 100}{e['input'][-1]}") for e in every]
    inside = [e["interval"][0] < t < e["interval"][1] for e, t in zip(every, truth, strict=True)]
    assert np.mean(inside) > 0.85 and np.ptp(every[0]["interval"]) < 10
    with pytest.raises(lab.UserError, match="another wild type"):
        lab.predict(run["run_id"], [("MQIFVKTL", "M1A")])


def test_a_network_learns_within_an_assay_too(assay):
    settings = {"predictor": "network", "train.epochs": 3, "data.split_by": "random"}
    run = lab.train("protein", assay | settings)
    assert run["baselines"][0]["name"] == "a Gaussian process"
    assert lab.evaluate(run["run_id"])["metrics"]["test/spearman"] == pytest.approx(
        run["metrics"]["test/spearman"]
    )
    ridge = lab.train("protein", assay | settings | {"predictor": "linear"})
    assert lab.suggest(ridge["run_id"], 1)["predictions"][0]["input"][-1] in OILY
    (best,) = lab.suggest(run["run_id"], 1)["predictions"]
    assert 50 < best["value"] < 70


@pytest.mark.parametrize("split_by", ["position", "region"])
def test_no_position_is_in_two_splits(assay, split_by):
    options = {"offset": 100, "masked": False, "split_by": split_by}
    data = load_proteins(assay["data.source"], **options)
    places = [each.tensors["places"] for each in data.splits.values()]
    sites = [set((each[each >= 0] // 20).tolist()) for each in places]
    assert sum(map(len, sites)) == len(set.union(*sites)) == 23
    assert split_by == "position" or max(sites[2]) - min(sites[2]) + 1 == len(sites[2])


def test_the_folds_are_proteingyms_and_multiple_mutants_do_not_cross_them():
    sites = [2, 3, 5, 8, 13, 21, 34]
    variants = [*(((site, 0),) for site in sites), ((2, 1), (13, 1))]
    modulo, regions = (site_folds(variants, by, 3) for by in ("position", "region"))
    assert [held.tolist() for _, held in modulo] == [[0, 3, 6, 7], [1, 4], [2, 5]]
    assert [held.tolist() for _, held in regions] == [[0, 1, 2, 7], [3, 4], [5, 6]]
    assert [7 in train for train, _ in regions] == [False, False, True]


def test_suggestions_need_a_model_of_one_assay(home):
    with pytest.raises(lab.UserError, match="model of one assay"):
        lab.suggest(lab.train("smoke", {"train.steps": 1})["run_id"])


@pytest.mark.slow
def test_autotune_registers_the_best_of_an_assays_predictors(assay, ray_running):
    source = assay.pop("data.source")
    result = lab.autotune(source, assay | {"sweep.confirm_top": 0}, budget="60s")
    kinds = [each["predictor"] for each in result["predictors"]]
    assert len(kinds) == 4 and kinds[-1] == "zero_shot" and "5 folds" in result["verdict"]
    assert lab.suggest("models:/scan@champion", 1)["predictions"][0]["input"][-1] in OILY
    for each in (each for each in result["predictors"] if each["predictor"] != "network"):
        scored = lab.evaluate(each["run_id"])["metrics"]["test/spearman"]
        assert scored == pytest.approx(each["metrics"]["test/spearman"])
