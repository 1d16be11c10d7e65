"""What MLflow holds of a run, and the names by which commands find it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import geolip_lab as lab
from geolip_experiments import archive
from geolip_experiments.tracking.store import open_store

SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"


@pytest.fixture(scope="module")
def promoted(new_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(home := new_home()))
        run = lab.train("smoke", {"data.limit": 64, "name": "first"})
        lab.promote("first", "m")
        return home, run


@pytest.fixture
def store(promoted, monkeypatch, tmp_path):
    monkeypatch.setenv("GEOLIP_HOME", str(promoted[0]))
    monkeypatch.chdir(tmp_path)
    with open_store() as opened:
        yield opened


def prediction(model):
    return lab.predict(model, [SEVEN])["predictions"]


def test_a_finished_run_has_a_model_its_data_system_metrics_and_its_log(store):
    run = store.client.get_run(store.find("first").info.run_id)
    (output,), (data,) = run.outputs.model_outputs, run.inputs.dataset_inputs
    assert store.client.get_logged_model(output.model_id).status == "READY"
    assert data.dataset.name == "digits" and json.loads(data.dataset.profile)["train"] == 64
    assert any(key.startswith("system/") and value > 0 for key, value in run.data.metrics.items())
    (log,) = store.client.list_artifacts(run.info.run_id, "logs")
    assert "epoch 2/2" in store.download(run.info.run_id, log.path).decode()


def test_a_version_describes_its_scores_baselines_settings_and_use(store, promoted):
    card, run = store.version("models:/m/1").description, promoted[1]
    for scored in (run, *run["baselines"]):
        assert f"{scored['metrics']['test/accuracy']:.4f}" in card
    assert all(part in card for part in ("digits", "model.n_anchors", "predict models:/m/1"))


def test_a_version_that_mlflow_copied_or_registered_loads(store, tmp_path, monkeypatch):
    client, run = store.client, store.client.get_run(store.find("first").info.run_id)
    client.copy_model_version("models:/m/1", "copy")
    client.create_registered_model("own")
    with monkeypatch.context() as patch:  # MLflow looks for a logged model in its global store
        patch.setenv("MLFLOW_TRACKING_URI", store.uri)
        client.create_model_version("own", f"models:/{run.outputs.model_outputs[0].model_id}")
    for name in ("copy", "own"):
        assert prediction(f"models:/{name}/1") == prediction("first")
        assert lab.doctor(f"models:/{name}/1")["run_id"] == run.info.run_id
    assert list(tmp_path.iterdir()) == []


def test_every_command_takes_every_kind_of_name(store, promoted):
    run_id, folder = promoted[1]["run_id"], lab.export("models:/m@champion")["path"]
    downloaded = store.files(store.location_of(store.version("models:/m/1"))).download_artifacts("")
    for name in (run_id[:8], "first", "models:/m@champion", "models:/m/1", folder, "m-1"):
        assert lab.doctor(name)["run_id"] == lab.promote(name, "m")["run_id"] == run_id
        assert lab.compare(name, run_id)["settings"] == {}
        assert prediction(name) == prediction(run_id)
    assert run_id in Path(lab.report("models:/m@champion")["path"]).read_text()
    assert prediction(downloaded) == prediction(run_id)
    with pytest.raises(lab.UserError, match="Did you mean models:/m@champion"):
        lab.doctor("m")


def test_an_exported_folder_needs_neither_the_store_nor_mlflow(store, tmp_path):
    folder = Path(lab.export("first", "sent")["path"])
    assert lab.export("first", "sent")["path"] == str(folder)
    card = (folder / "README.md").read_text()
    assert card.startswith("---\n") and "test/accuracy" in card and "AbstractPhil" in card
    (folder / "model.py").write_text("raise SystemExit('stored code ran')")
    code = f"""
import json, sys, geolip_lab
print(json.dumps(geolip_lab.predict("sent", [{str(SEVEN)!r}])["predictions"]))
assert "mlflow" not in sys.modules
"""
    environment = os.environ | {"GEOLIP_HOME": str(tmp_path / "none")}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert json.loads(output) == prediction("first")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    with pytest.raises(lab.UserError, match="exists already"):
        lab.export("first", "mine")


def test_a_folder_cannot_name_its_own_code_as_its_task(store, tmp_path):
    folder = Path(lab.export("first", "sent")["path"])
    header, groups = archive.unpack(
        (path := folder / "artifacts/best.safetensors").read_bytes(), ""
    )
    header["config"]["task"] = "sent.note:Task"
    path.write_bytes(archive.pack(header, groups))
    (folder / "note.py").write_text("raise SystemExit('stored code ran')")
    with pytest.raises(lab.UserError, match="came with this model, and has not been run"):
        lab.load("./sent")
