"""What the first release stored opens whole, and gives what it gave then."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import geolip_lab as lab
from geolip_experiments.tracking.local import version_folder
from geolip_experiments.user_code import trust

FOLDER = Path(__file__).with_name("format-1")
THEN = json.loads((FOLDER / "expected.json").read_bytes())
IDS = {run["name"]: run["run_id"] for run in THEN["runs"]}
SEVEN = FOLDER.parents[1] / "docs/images/seven.png"
INPUTS = {
    "digits": [SEVEN.read_bytes()],
    "pets": ["a cat by the pond", "the old dog, 42"],
    "sums": ["1234"],
}


@pytest.fixture(autouse=True)
def old_store(tmp_path, monkeypatch):
    with tarfile.open(FOLDER / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(FOLDER / "digit_sum.py", tmp_path)
    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "geolip-runs"))
    monkeypatch.chdir(tmp_path)


def assert_same(rows, then):
    """Another CPU rounds in another way. A later release may add keys."""
    assert len(rows) == len(then)
    for row, old in zip(rows, then, strict=True):
        assert {key: row[key] for key in old} == pytest.approx(old, abs=1e-4)


def losses(metrics):
    return {key: value for key, value in metrics.items() if key.endswith("loss")}


def test_its_version_runs_the_code_that_it_was_registered_with(tmp_path):
    (tmp_path / "digit_sum.py").write_text("raise SystemExit('the edited file ran')")
    expected = lab.predict("models:/sums@champion", INPUTS["sums"])["predictions"]
    sent = shutil.copytree(version_folder("models:/sums@champion"), tmp_path / "sent")
    trust._trusted.clear()
    with pytest.raises(lab.UserError, match=r"has not been run: digit_sum\.py"):
        lab.load(sent)
    assert lab.load(sent, trust_code=True).predict(INPUTS["sums"]) == expected


def test_it_lists_predicts_and_scores_the_same():
    assert_same(lab.runs().to_dicts(), THEN["runs"])
    assert_same(lab.runs("half").to_dicts(), THEN["leaderboard"])
    for name, inputs in INPUTS.items():
        predictions = lab.predict(f"models:/{name}@champion", inputs)["predictions"]
        assert_same(predictions, THEN["predictions"][name])
    assert_same([lab.evaluate("models:/digits@champion")["metrics"]], [THEN["test"]])
    assert lab.load("models:/pets/1").embed(INPUTS["pets"]).shape == (2, 32)
    assert lab.compare(IDS["finished"], IDS["own"])["settings"]["task"][0] == "images"
    assert "Nearest anchor by patch" in Path(lab.report(IDS["finished"])["path"]).read_text()


def test_a_run_resumes_to_the_same_end_and_is_promoted():
    resumed = lab.train(resume=IDS["interrupted"])
    assert_same([resumed["metrics"]], [losses(THEN["resumed"])])
    assert lab.promote(resumed["run_id"], "digits", alias="second")["version"] == 2


@pytest.mark.slow
def test_a_sweep_and_an_autotune_resume_and_extend(ray_running):
    sweep = lab.sweep("smoke", {"data.limit": 64}, name="half", trials=5)
    assert sweep["run_id"] == IDS["half"]
    assert [trial["state"] in ("COMPLETE", "PRUNED") for trial in sweep["trials"]] == [True] * 5
    assert {row["run_id"] for row in THEN["leaderboard"]} < {t["run_id"] for t in sweep["trials"]}
    assert lab.promote("half", "swept")["run_id"] == sweep["best"]["run_id"]

    few = {"data.limit": 32, "sweep.confirm_top": 1, "sweep.confirm_seeds": 2}
    tuned = lab.autotune("digits", few, budget="60s", model="tuned")
    assert tuned["sweep"]["run_id"] == IDS["digits-60s-8c9b35"]


PYFUNC = """
import json, sys
{first}
import mlflow, pandas as pd
mlflow.set_tracking_uri("sqlite:///geolip-runs/mlflow.db")
frames = dict(
    digits=dict(image=[open(sys.argv[1], "rb").read()]),
    pets=dict(text=["a cat by the pond", "the old dog, 42"]),
    sums=dict(digits=["1234"]),
)
load = mlflow.pyfunc.load_model
models = {{name: load(f"models:/{{name}}@champion") for name in frames}}
{then}
answers = {{name: models[name].predict(pd.DataFrame(frames[name])) for name in frames}}
print(json.dumps({{name: frame.to_dict("records") for name, frame in answers.items()}}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("", ""),
        ("", "load('models:/new@champion').predict(pd.DataFrame(frames['digits']))"),
        ("import geolip_lab", "load('models:/new@champion'); geolip_lab.load('models:/sums/1')"),
    ],
    ids=["with their own code", "before a newer model", "beside it and the lab"],
)
def test_mlflow_loads_the_registered_models(first, then):
    lab.promote(lab.train("smoke")["run_id"], "new")
    command = [sys.executable, "-c", PYFUNC.format(first=first, then=then), SEVEN]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for name, rows in json.loads(done.stdout).items():
        then = [{k: v for k, v in row.items() if k != "input"} for row in THEN["predictions"][name]]
        assert_same(rows, then)
