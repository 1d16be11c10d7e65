"""Where runs, artifacts and registered models go when it is not the store's own database."""

import sys

import pytest
from mlflow import MlflowException

import geolip_lab as lab
from geolip_experiments.home import Home
from geolip_experiments.tracking.store import Store

TINY = {"data.limit": 32, "train.epochs": 1}


@pytest.fixture
def bucket(store, free_port, monkeypatch):
    """The experiment `s3` keeps its artifacts in a stand-in for S3, on loopback."""
    import boto3
    from moto.server import ThreadedMotoServer

    url = f"http://127.0.0.1:{(port := free_port())}"
    settings = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"ENDPOINT_URL": url, "DEFAULT_REGION": "us-east-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", url)
    (server := ThreadedMotoServer("127.0.0.1", port, verbose=False)).start()
    (made := boto3.resource("s3").Bucket("runs")).create()
    store.client.create_experiment("s3", "s3://runs/lab")
    yield made
    server.stop()


@pytest.mark.slow
def test_an_upload_to_s3_that_fails_is_tried_again(store, bucket, monkeypatch, capsys):
    from geolip_experiments.tracking import record

    upload, attempts = record.upload_weights, []

    def upload_during_an_outage(*arguments):
        attempts.append(arguments)
        if len(attempts) == 1:
            bucket.objects.delete()
            bucket.delete()
        else:
            bucket.create()
        upload(*arguments)

    monkeypatch.setattr(record, "upload_weights", upload_during_an_outage)
    run_id = lab.train("smoke", TINY | {"experiment": "s3"})["run_id"]
    assert len(attempts) == 2 and "will keep trying" in capsys.readouterr().err
    assert store.find(run_id).info.status == "FINISHED"
    log, *others = (each.key for each in bucket.objects.filter(Prefix=f"lab/{run_id}/"))
    assert log.startswith(f"lab/{run_id}/artifacts/logs/")
    assert others == [f"lab/{run_id}/artifacts/weights/best.safetensors"]


def test_without_boto3_nothing_is_trained(store, monkeypatch):
    store.client.create_experiment("s3", "s3://runs/lab")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(lab.UserError, match="pip install boto3"):
        lab.train("smoke", {"experiment": "s3"})
    assert lab.runs().is_empty()


@pytest.mark.parametrize(
    ("uri", "is_server"),
    [
        ("databricks", True),
        ("databricks://profile", True),
        ("azureml://example.invalid/mlflow", True),
        ("postgresql+psycopg://example.invalid/runs", False),
    ],
)
def test_a_hosted_service_chooses_where_artifacts_go(home, monkeypatch, uri, is_server):
    monkeypatch.setattr("mlflow.MlflowClient", lambda *_: None)
    assert Store(Home(), uri).is_server == is_server


def test_the_registry_may_be_elsewhere(store, new_home, monkeypatch):
    run_id = lab.train("smoke", TINY)["run_id"]
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{new_home()}/mlflow.db")
    lab.promote(run_id, "m")
    assert lab.evaluate("models:/m@champion")["rows"] == 32
    assert not store.client.search_registered_models()


@pytest.mark.slow
def test_weights_that_may_not_be_deleted_stay_usable(store, ray_running, monkeypatch, capsys):
    from mlflow.protos.databricks_pb2 import PERMISSION_DENIED
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    def refuse(*_):
        raise MlflowException("Permission denied", PERMISSION_DENIED)

    monkeypatch.setattr(LocalArtifactRepository, "delete_artifacts", refuse)
    starts = [{"train.lr": 1e-9}, {"train.lr": 1e-2}]
    settings = {"sweep.keep_weights": 1, "sweep.parallel": 1, "sweep.start": starts}
    sweep = lab.sweep("smoke", settings, trials=2)
    assert capsys.readouterr().err.count("You may not delete here") == 1
    assert all(lab.load(trial["run_id"]) for trial in sweep["trials"])
