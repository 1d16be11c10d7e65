import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import geolip_lab as lab

SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"
TINY = {"data.limit": 64}


def test_promoting_twice_makes_one_version(store):
    run = lab.train("smoke", TINY)
    first = lab.promote(run["run_id"], "m")
    assert first == lab.promote(run["run_id"], "m")
    assert first["metrics"]["test/accuracy"] == run["metrics"]["test/accuracy"]
    assert lab.promote(run["run_id"], "m", alias="staging")["version"] == 1
    (version,) = store.client.search_model_versions()
    assert version.run_id == run["run_id"]
    assert lab.train("models:/m@champion")["metrics"] == run["metrics"]


def test_only_a_better_model_on_the_same_data_takes_the_alias(store):
    good, poor, other = (
        lab.train("smoke", TINY | settings)["run_id"]
        for settings in ({"train.epochs": 8}, {"train.lr": 1e-6}, {"data.split_seed": 1})
    )
    lab.promote(poor, "m")
    assert lab.promote(good, "m")["version"] == 2
    with pytest.raises(lab.UserError, match=r"is worse than.*--force"):
        lab.promote(poor, "m")
    with pytest.raises(lab.UserError, match=r"other data.*--force"):
        lab.promote(other, "m")
    assert store.client.get_model_version_by_alias("m", "champion").run_id == good
    lab.promote(poor, "m", force=True)
    assert store.client.get_model_version_by_alias("m", "champion").run_id == poor


def test_a_resumed_run_does_not_alter_its_earlier_version(home):
    run = lab.train("smoke", TINY)
    lab.promote(run["run_id"], "m")
    longer = lab.train(None, ["train.epochs=8"], resume=run["run_id"])
    assert lab.promote(run["run_id"], "m")["metrics"]["test/loss"] == longer["metrics"]["test/loss"]
    assert lab.evaluate("models:/m/1")["metrics"]["test/loss"] == run["metrics"]["test/loss"]


@pytest.mark.slow
def test_a_registered_model_loads_in_a_new_process_from_its_own_code(store, tmp_path):
    run_id = lab.train("smoke", {"train.epochs": 4})["run_id"]
    store.client.log_metric(run_id, "odd", math.nan)
    lab.promote(run_id, "m")
    code = f"""
import mlflow, pandas, pathlib, sys
model = mlflow.pyfunc.load_model("models:/m@champion")
ours = [module for name, module in sys.modules.items() if name.startswith("geolip_")]
assert ours and all("code" in pathlib.Path(module.__file__).parts for module in ours)
image = pathlib.Path({str(SEVEN)!r}).read_bytes()
print(model.predict(pandas.DataFrame({{"image": [image] * 3}})).to_json(orient="records"))
"""
    environment = os.environ | {"MLFLOW_TRACKING_URI": store.uri, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=tmp_path)
    (ours,) = lab.predict("models:/m@champion", [SEVEN])["predictions"]
    expected = {key: pytest.approx(ours[key], rel=1e-4) for key in ("probability", "novelty")}
    expected["label"] = ours["label"]
    assert json.loads(output) == [expected] * 3


def test_unknown_names_get_a_clear_message(home):
    run_id = lab.train("smoke", TINY)["run_id"]
    lab.promote(run_id, "digits")
    for call, message in [
        (lambda: lab.evaluate("f" * 32), "no run or sweep f+"),
        (lambda: lab.evaluate("models:/digit@champion"), "Did you mean digits"),
        (lambda: lab.evaluate("models:/digits@best"), "aliases of digits: champion"),
        (lambda: lab.evaluate("models:/digits"), "should read models:/NAME@ALIAS"),
        (lambda: lab.evaluate(run_id, "gone.parquet"), "gone.parquet"),
        (lambda: lab.predict(run_id, ["gone.png"]), "gone.png"),
        (lambda: lab.promote(run_id, "m", alias="latest"), "reserves"),
        (lambda: lab.promote(run_id, "a' OR name = 'b"), "name takes letters"),
        (lambda: lab.runs(run_id), "not a sweep"),
    ]:
        with pytest.raises(lab.UserError, match=message):
            call()
