"""Autotune from data to the registry."""

import math
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import geolip_lab as lab
from geolip_experiments.config import load_config
from geolip_tuning.scheduling.confirmation import Confirmation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]

CARD = {"model.n_anchors": 32, "model.manifold_dim": 256, "model.n_comp": 8, "model.d_comp": 32}


@pytest.fixture
def steady_clock(monkeypatch):
    """The plan is the same however busy the machine is."""
    monkeypatch.setattr("geolip_tuning.autotune.budget.Budget.left", lambda self: 15)
    monkeypatch.setattr("geolip_tuning.autotune.schedule.Schedule.takes", lambda *_: 0)
    monkeypatch.setattr("geolip_tuning.autotune.schedule.Schedule.length", lambda *_: (36, 3))
    monkeypatch.setattr("geolip_tuning.autotune.candidates.SHORTEST", 0)


def test_digits_go_to_the_registry(store, monkeypatch, steady_clock):
    missing = Confirmation.missing
    monkeypatch.setattr(Confirmation, "missing", lambda self, _: missing(self, math.inf))
    few = {
        "data.limit": 128,
        "sweep.confirm_seeds": 2,
        "sweep.confirm_top": 2,
        "sweep.control": True,
    }
    result = lab.autotune("digits", few, budget="70s")
    sweep, predictors = result["sweep"], result["predictors"]
    assert (result["name"], result["version"], result["alias"]) == ("digits", 1, "champion")
    assert result["run_id"] == predictors[0]["run_id"]
    assert result["metrics"]["val/accuracy"] == max(
        p["metrics"]["val/accuracy"] for p in predictors
    )
    tested = lab.evaluate("models:/digits@champion")["metrics"]["test/accuracy"]
    assert tested == result["metrics"]["test/accuracy"] > 0.8
    assert lab.evaluate("models:/digits@champion", split="train")["rows"] == 2 * 128
    assert lab.load("models:/digits@geometric").network.backbone
    assert (
        "before it was refitted" in result["verdict"]
        and "geometric model added" in result["verdict"]
    )
    assert (
        len({store.find(each["run_id"]).data.tags["geolip.val_data"] for each in predictors}) == 1
    )
    assert CARD.items() <= sweep["trials"][0]["params"].items()

    best, default, plain = sweep["rivals"]
    assert [rival["seeds"] for rival in (best, default, plain)] == [2, 2, 2]
    controls = [r for r in store.search({"geolip.kind": "repeat"}) if "plain-s" in r.info.run_name]
    assert {run.data.params["model.architecture"] for run in controls} == {"plain"}
    assert plain["mean"] == pytest.approx(
        np.mean([r.data.metrics["best/accuracy"] for r in controls])
    )
    assert plain["n_parameters"] == pytest.approx(best["n_parameters"], rel=0.05)
    page = Path(result["report"]).read_text(encoding="utf-8")
    assert 0 < page.index("The champion is") < page.index("the plain control")

    assert lab.autotune("digits", few, budget="70s") == result
    with pytest.raises(lab.UserError, match="other data, settings or budget"):
        lab.autotune("digits", few, budget="2m", name=sweep["name"])


def test_a_stopped_autotune_resumes_its_plan_and_leaves_a_better_champion(
    store, monkeypatch, steady_clock
):
    few = {"data.limit": 32, "sweep.confirm_top": 1, "sweep.confirm_seeds": 2}
    lab.promote(lab.train("smoke")["run_id"], "digits")  # on other validation rows

    def interrupt(self, result):
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("geolip_tuning.scheduling.display.Display.finished", interrupt)
        lab.autotune("digits", few, budget="60s")
    monkeypatch.setattr(
        "geolip_tuning.autotune.request.make_plan", lambda *_: pytest.fail("planned")
    )
    monkeypatch.setattr(
        "geolip_tuning.scheduling.confirmation.Confirmation.seconds", lambda self: 60
    )
    monkeypatch.delattr("geolip_tuning.autotune.candidates.fit_predictor")  # they were kept
    result = lab.autotune("digits", few, budget="60s")
    assert result["baselines"][0]["name"] == "linear on the pixels"
    assert (result["version"], result["alias"]) == (2, "challenger")
    assert len(store.search({"geolip.kind": "sweep"})) == 1


def test_with_no_time_to_refit_the_searchs_own_winner_competes(store, monkeypatch, steady_clock):
    monkeypatch.setattr("geolip_tuning.autotune.candidates.SHORTEST", math.inf)
    result = lab.autotune("digits", {"data.limit": 64, "sweep.confirm_top": 0}, budget="60s")
    assert result["geometric"]["run_id"] == result["sweep"]["best"]["run_id"]
    rows = {
        store.find(each["run_id"]).data.tags["geolip.val_data"] for each in result["predictors"]
    }
    assert len(rows) == 1 < len(result["predictors"]) and "refitted" not in result["verdict"]


def test_a_limit_on_size_chooses_among_a_tables_predictors(store, monkeypatch, steady_clock):
    features = np.random.default_rng(0).normal(size=(400, 2))
    rows, few = (
        (features, features[:, 0] * features[:, 1] + features[:, 0]),
        {"sweep.confirm_top": 0},
    )
    monkeypatch.setattr("geolip_experiments.tasks._supervised.baselines.boosting.VARIANTS", 4)
    result = lab.autotune(rows, few | {"autotune.max_size_mb": 0.02}, budget="60s", model="m")
    best, *_ = predictors = result["predictors"]
    champion = next(each for each in predictors if each["run_id"] == result["run_id"])
    assert champion["size_mb"] <= 0.02 < best["size_mb"] and "over the limits" in result["verdict"]
    assert "interval" in lab.predict("models:/m@champion", features[:1])["predictions"][0]
    assert lab.promote(best["run_id"], "m")["version"] > result["version"]


@pytest.fixture
def photos(tmp_path):
    for number in range(40):
        (folder := tmp_path / "my photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((48, 40), 10 + number).save(folder / f"{number}.png")
    return folder.parent


@pytest.fixture
def arrays(tmp_path):
    features = np.random.default_rng(0).normal(size=(200, 5, 3))
    np.savez(path := tmp_path / "arrays.npz", features=features, labels=features.sum((1, 2)))
    return path


@pytest.mark.parametrize(
    ("source", "task"), [("photos", "images"), ("messages", "text"), ("arrays", "sequences")]
)
def test_a_dry_run_gives_an_ordinary_sweep_file(source, task, request, tmp_path, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(home := tmp_path / "store"))
    plan = lab.autotune(request.getfixturevalue(source), budget="3m", dry_run=True)
    (file := tmp_path / "plan.yaml").write_text(plan["config"], encoding="utf-8")
    assert load_config(file).task == task
    default = lab.sweep(file, dry_run=True)["samples"][0]["params"]
    assert load_config(file).name == "plan"
    assert not (home / "mlflow.db").exists()
    if source == "arrays" or plan["reasons"]["encoder"].startswith("none"):
        assert "model.d_model" in default
        return
    config = load_config(file)
    assert config.model.architecture == "readout" and default["model.n_anchors"] == 384


def test_a_cap_on_parameters_bounds_the_size(home):
    plan = lab.autotune("digits", ["sweep.max_parameters=300000"], budget="7d", dry_run=True)
    assert plan["reasons"]["size"].startswith("width 32, depth 1")
    with pytest.raises(lab.UserError, match="cannot hold the default"):
        lab.autotune("digits", ["sweep.max_parameters=1000"], dry_run=True)


def test_a_small_budget_is_refused_with_one_that_is_enough(home, monkeypatch):
    # Two timings on a busy machine may differ by more than the margin.
    monkeypatch.setattr("geolip_tuning.autotune.budget.time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr("geolip_tuning.autotune.schedule.Schedule.takes", lambda *_: 200)
    with pytest.raises(lab.UserError, match="The least that would do is") as refusal:
        lab.autotune("digits", budget="5s")
    least = str(refusal.value).partition("would do is ")[2].partition(".")[0]
    assert lab.autotune("digits", budget=least, dry_run=True)["config"]
    assert lab.runs().is_empty()
