"""A user's task does all that a built-in one does, from a module or from a script."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geolip_lab as lab
from geolip_experiments.config import BUILT_IN_TASKS, load_config

ROOT = Path(__file__).parents[1]
SOURCE = Path(__file__).with_name("largest_digit.py")
OWN = {"task": "largest_digit:Largest"}


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    shutil.copy(SOURCE, tmp_path)
    monkeypatch.chdir(tmp_path)


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done


def test_options_are_typed_and_text_stays_text():
    given = ["options.width=3", "options.note=010", "options.marks=[a, b]"]
    options = load_config("smoke", OWN, given).options
    assert (options.width, options.note, options.marks) == (3, "010", ("a", "b"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options.width": 0}, "options.width: input should be greater"),
        ({"options": {"width": "wide"}}, "options.width: input should be a valid integer"),
        ({"options.widht": 1}, "Unknown key options.widht. The options are options.width"),
        ({"sweep.space.options.width": [0, 1]}, "sweep.space.options.width: input should be"),
        ({"task": "text", "options.width": 1}, "lab.Options"),
        ({"model.architecture": "conv"}, "geometric or plain for the task"),
    ],
)
def test_a_wrong_option_is_named(settings, message):
    with pytest.raises(lab.UserError, match=re.escape(message)):
        load_config("smoke", OWN | settings)


def test_its_options_rules_and_charts_reach_the_run(store):
    run_id = lab.train("smoke", OWN | {"options.width": 2})["run_id"]
    assert store.find(run_id).data.params["options.width"] == "2"
    assert lab.doctor(run_id)["findings"][-1]["rule"] == "narrow"
    tables = lab.tables(run_id)
    assert tables["answers"]["count"].sum() == tables["confusion"]["count"].sum() == 64
    assert "How often each digit is the largest." in Path(lab.report(run_id)["path"]).read_text()
    assert lab.load(run_id).embed(["12", "3456"]).shape == (2, 16)


@pytest.mark.slow
def test_it_sweeps_its_settings_and_is_reported_promoted_and_served(store, geolip, serve):
    space = "sweep.space={options.width: [4, 8], options.length: [2, 5]}"
    arguments = ["smoke", f"task={OWN['task']}", space, "sweep.sampler=grid", "sweep.pruner=none"]
    sweep = json.loads(geolip("sweep", *arguments, "sweep.parallel=1", "--json").stdout)
    assert len({trial["n_parameters"] for trial in sweep["trials"]}) == 2
    for trial in sweep["trials"]:  # each trained on the data that its own length makes
        model = lab.load(trial["run_id"])
        assert model._trained.info["length"] == trial["params"]["options.length"]
    assert len({store.find(t["run_id"]).data.tags["geolip.data"] for t in sweep["trials"]}) == 2
    with pytest.raises(lab.UserError, match=r"options\.note was"):
        lab.sweep("smoke", [*arguments[1:], "options.note=new"])
    assert "options.width" in Path(lab.report("smoke")["path"]).read_text()

    with serve(sweep) as post:
        [ours] = lab.load("models:/m@champion").predict(["471"], top_k=2)
        [served] = post({"digits": "471"}, top_k=2).json()["predictions"]
    assert [each["label"] for each in served["top"]] == [each["label"] for each in ours["top"]]


SCRIPT = """
if __name__ == "__main__":
    import json
    from geolip_tuning.autotune.budget import Budget
    from geolip_tuning.autotune.schedule import Schedule

    Budget.left, Schedule.takes, Schedule.length = lambda _: 5, lambda *_: 0, lambda *_: (12, 3)
    few = {"sweep.confirm_top": 1, "sweep.confirm_seeds": 2, "sweep.parallel": 1}
    tuned = lab.autotune("none", few, task=Largest, budget="1m", model="tuned")
    run = lab.train("smoke", {"task": "__main__:Largest"})
    lab.promote(run["run_id"], "mine")
    print(json.dumps([tuned, lab.load(run["run_id"]).predict(["908"])]))
"""
ELSEWHERE = """
import sys, mlflow, pandas as pd
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/mine@champion")
print(model.predict(pd.DataFrame({"digits": ["908"]}))["probability"][0])
"""


@pytest.mark.slow
def test_a_task_in_a_script_autotunes_and_loads_in_another_process(store, tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(SOURCE.read_text() + SCRIPT)
    tuned, [expected] = json.loads(python(script).stdout)
    script.unlink()
    assert tuned["sweep"]["best"]["params"]["options.width"] in (4, 8)
    assert "options.width" in Path(tuned["report"]).read_text()
    assert lab.predict("models:/mine@champion", ["908"])["predictions"] == [pytest.approx(expected)]

    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "another store"))
    served = python("-c", ELSEWHERE, store.uri).stdout
    assert float(served) == pytest.approx(expected["probability"])


UNCAPTURED = """
ROWS = torch.tensor(ROWS).unbind()
try:
    lab.train("smoke", {"task": Largest})
except lab.UserError as error:
    print(error)
lab.sweep("smoke", {"task": Largest})
"""


@pytest.mark.slow
def test_a_task_that_cannot_be_captured_is_refused_before_training(home, tmp_path):
    (script := tmp_path / "script.py").write_text(SOURCE.read_text() + UNCAPTURED)
    done = python(script, status=1)
    assert "No other process could load task=__main__:Largest" in done.stdout
    assert "UserError: No other process" in done.stderr and "epoch 1" not in done.stderr


def test_generic_code_names_no_built_in_task():
    """Readers and estimators are not generic, and `task_names` is the one table."""
    folders = ("src", "experiments/src", "tuning/src", "dashboards/src")
    found = [
        (file.parent.name, node.value)
        for folder in folders
        for file in (ROOT / folder).rglob("*.py")
        if not {"tasks", "migrations"} & set(file.relative_to(ROOT).parts)
        and file.name not in ("task_names.py", "_estimators.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in BUILT_IN_TASKS
    ]
    # It is also a key of Plotly's, and a kind of column.
    assert set(found) == {(each, "text") for each in ("report", "onnx", "geolip_dashboards")}
