"""What the second release stored opens whole, and gives what it gave then."""

import json
import re
import tarfile
from pathlib import Path

import polars as pl
import pytest

import geolip_lab as lab
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking.store import open_store

FOLDER = Path(__file__).with_name("format-2")
THEN = json.loads((FOLDER / "expected.json").read_bytes())
IDS = {run["name"]: run["run_id"] for run in THEN["listed"]}


@pytest.fixture(autouse=True)
def old_store(tmp_path, monkeypatch):
    with tarfile.open(FOLDER / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "geolip-runs"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)


def near(old):
    """Another CPU rounds in another way."""
    return pytest.approx(old, abs=2e-4)


def losses(metrics):
    return {key: value for key, value in metrics.items() if re.search(r"(?<!log_)loss$", key)}


@pytest.mark.parametrize("name", THEN["runs"])
@pytest.mark.slow
def test_a_model_predicts_and_scores_the_same_and_a_run_resumes_to_the_same_end(name, capsys):
    then = THEN["runs"][name]
    for now, old in zip(
        lab.predict(name, then["inputs"])["predictions"], then["predictions"], strict=True
    ):
        if name in ("table", "folds"):  # a category that is new has since come to raise it
            del now["novelty"], old["novelty"]
        assert now == near(old)
    scored = lab.evaluate(name)
    if "seen copies" not in capsys.readouterr().err:
        known = {key: scored["metrics"][key] for key in then["test"]["metrics"]}
        assert (known, scored["rows"]) == (near(then["test"]["metrics"]), then["test"]["rows"])
    else:
        assert name in ("table", "folds") and scored["rows"] < then["test"]["rows"]
    if name == "protein":  # whose fingerprint held the last bits of the encoder on that CPU
        with open_store() as store:
            stopped = store.find("protein-stopped")
            here = Setup.load(store.config_of(stopped), stopped).tags["geolip.data"]
            store.client.set_tag(stopped.info.run_id, "geolip.data", here)
    assert losses(lab.train(resume=f"{name}-stopped")["metrics"]) == near(losses(then["resumed"]))


def test_an_old_models_rows_are_found_again_and_never_held_out(capsys):
    rows = pl.read_csv("pets.csv", infer_schema=False).sort("text")
    rows.write_csv("sorted.csv")
    scored = lab.evaluate(IDS["text"], "sorted.csv")
    assert scored["rows"] == THEN["runs"]["text"]["test"]["rows"] and scored["left_out"] > 80

    settings = THEN["tiny"] | {"data.text_column": "text", "train.init_from": IDS["text"]}
    child = lab.train("text", settings | {"data.max_length": 16}, data="sorted.csv")["run_id"]
    assert lab.load(child).config.data.reader == 3
    assert lab.evaluate(child)["rows"] == scored["rows"]
    lab.promote(child, "pets")
    try:  # the two were scored on the same rows
        lab.promote(IDS["text"], "pets")
    except lab.UserError as error:
        assert "is worse than" in str(error)

    Path("pets.csv").write_text("\n".join(Path("pets.csv").read_text().split("\n")[:50]))
    with pytest.raises(lab.UserError, match="own rows are gone"):
        lab.evaluate(IDS["text"])
    lab.evaluate(IDS["text"], "sorted.csv")
    assert "trained on are unknown" in capsys.readouterr().err


def test_a_new_run_of_a_stored_config_is_read_by_todays_rules():
    """The table's serial number was an input then."""
    assert "serial" in lab.load(IDS["table"])._trained.task.columns
    run = lab.train(IDS["table"], {"data.target": "class"})["run_id"]
    assert "serial" not in lab.load(run)._trained.task.columns


@pytest.fixture(scope="module")
def workers(request):
    """They outlive each test's folder, so they import the stored sweep's task from here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(FOLDER), prepend=":")
        request.getfixturevalue("ray_running")


@pytest.mark.slow
@pytest.mark.parametrize("name", THEN["sweeps"])
def test_a_sweep_resumes_by_its_own_command(name, workers):
    then, before = THEN["runs"][name], lab.runs(f"{name}-sweep")["run_id"]
    sweep = lab.sweep(
        then["preset"], THEN["tiny"] | then["settings"], name=f"{name}-sweep", trials=3
    )
    assert sweep["run_id"] == IDS[f"{name}-sweep"]
    assert [trial["state"] for trial in sweep["trials"]] == ["COMPLETE"] * 3
    assert set(before) <= {trial["run_id"] for trial in sweep["trials"]}
    assert "test/loss" in lab.promote(sweep["run_id"], "swept")["metrics"]


@pytest.mark.slow
def test_an_autotune_resumes(workers):
    tuned = lab.autotune("pets.csv", {"data.encoder": None, "sweep.confirm_top": 0}, budget="60s")
    assert tuned["sweep"]["run_id"] in IDS.values()
