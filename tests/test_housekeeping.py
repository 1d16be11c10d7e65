"""Measuring, deleting, exporting and importing. Most tests begin from one sweep's archive."""

import io
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile, ZipInfo

import optuna
import pytest
from benchmarks.soak import audit

import geolip_lab as lab
from geolip_experiments.tracking.store import open_store
from geolip_tuning.storage.database import open_database

pytestmark = pytest.mark.slow

SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"
TINY = {"data.limit": 64, "sweep.keep_weights": 2}

# Runs a command, and is killed at the Nth write to a database or an archive.
DOOMED = """
import itertools, os, sys, zipfile
from sqlalchemy import Engine, event
from geolip_lab.cli import main
count, fatal = itertools.count(1), int(sys.argv.pop(1))
def tick(*_):
    if next(count) == fatal:
        os.kill(os.getpid(), 9)
if sys.argv[1] == "export":
    write = zipfile.ZipFile.writestr
    zipfile.ZipFile.writestr = lambda *arguments: (write(*arguments), tick())
else:
    writes = ("INSERT", "UPDATE", "DELETE")
    event.listen(Engine, "before_cursor_execute", lambda *a: a[2].startswith(writes) and tick())
sys.exit(main())
"""


def board(name="smoke"):
    return lab.runs(name).drop("run_id").to_dicts()


def prediction(model):
    return lab.predict(model, [SEVEN])["predictions"]


def rows_in(home):
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        tables = ("runs", "metrics", "params", "tags", "logged_models")
        return [database.execute(f"SELECT count(*) FROM {each}").fetchone()[0] for each in tables]


def assert_empty(home):
    assert not any(rows_in(home))
    assert optuna.get_all_study_names(f"sqlite:///{home}/optuna.db") == []
    folders = (home / "artifacts", home / "checkpoints")
    assert [path for folder in folders for path in folder.rglob("*") if path.is_file()] == []


@pytest.fixture(scope="module")
def original(new_home, ray_running, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(home := new_home()))
        lab.sweep("smoke", TINY)
        archive = Path(lab.export("smoke", tmp_path_factory.mktemp("sent"))["path"])
        return {"home": home, "zip": archive, "board": board(), "seven": prediction("smoke")}


@pytest.fixture
def imported(original, store):
    return lab.import_(original["zip"])


def test_a_sweep_comes_back_whole_after_it_is_exported_and_deleted(original, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(home := original["home"]))
    (usage,) = [each for each in lab.du()["items"] if each["name"] == "smoke"]
    before = lab.du()["bytes"]
    assert lab.delete("smoke", yes=True)["bytes"] == usage["bytes"] > 100_000
    assert_empty(home)
    assert lab.du()["bytes"] <= before - usage["bytes"]

    assert lab.import_(original["zip"])["added"]
    rows = rows_in(home)
    assert not lab.import_(original["zip"])["added"] and rows_in(home) == rows
    assert board() == original["board"]
    lab.promote("smoke", "m")
    assert prediction("models:/m@champion") == original["seven"]
    lab.sweep("smoke", TINY, trials=6)
    with open_store() as store:
        audit(store, "smoke", 6)
    assert [row for row in board() if row["number"] < 4] == original["board"]


def test_the_same_command_finishes_what_a_kill_cut_short(original, store, tmp_path):
    def repeat(command, *writes):
        for fatal in (*writes, 0):
            ended = subprocess.run([sys.executable, "-c", DOOMED, str(fatal), *map(str, command)])
            assert ended.returncode == (-signal.SIGKILL if fatal else 0)
            lab.runs(), lab.du()
            yield fatal

    for killed in repeat(["import", original["zip"]], 25, 70):
        if killed:
            with pytest.raises(lab.UserError, match="import` has not finished"):
                lab.promote("smoke", "m")
    assert board() == original["board"]
    audit(store, "smoke", 4)
    for killed in repeat(["export", "smoke", "--output", again := tmp_path / "again.zip"], 3):
        assert again.exists() != bool(killed)
    list(repeat(["delete", "smoke", "--yes"], 12, 12))
    assert_empty(store.home.path)
    lab.import_(again)
    assert board() == original["board"] and prediction("smoke") == original["seven"]


def test_a_name_that_is_taken_needs_another(original, home, ray_running):
    lab.sweep("smoke", TINY, trials=1)
    with pytest.raises(lab.UserError, match=r"another sweep named smoke.*--name"):
        lab.import_(original["zip"])
    assert lab.import_(original["zip"], name="theirs")["name"] == "theirs"
    assert board("theirs") == original["board"] and len(board()) == 1
    assert len(lab.sweep("theirs", trials=5)["trials"]) == 5
    assert len(lab.compare("smoke", "theirs")["run_ids"]) == 2


def test_delete_lists_and_asks_first(imported, monkeypatch, capsys):
    for answer in ("\n", "no\n"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        assert lab.delete("smoke")["items"] == []
        assert "sweep and 4 runs" in capsys.readouterr().err
    with pytest.raises(lab.UserError, match="Add --yes"):
        lab.delete("smoke")
    assert len(board()) == 4
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert lab.delete("smoke")["items"] and lab.runs().is_empty()


def test_what_is_running_or_registered_stays(original, imported, store):
    with open_database(store.home, "smoke"):
        for command in (lambda: lab.delete("smoke", yes=True), lambda: lab.export("smoke")):
            with pytest.raises(lab.UserError, match="is running"):
                command()
    with pytest.raises(lab.UserError, match="is a trial"):
        lab.delete("smoke-0", yes=True)
    version = lab.promote("smoke", "m")
    assert "models:/m/1 needs it" in lab.delete("smoke", yes=True)["kept"][0]
    assert lab.gc(yes=True)["items"] == []
    assert prediction("models:/m@champion") == original["seven"]
    assert lab.doctor("models:/m@champion")["run_id"] == version["run_id"]
    store.client.delete_registered_model("m")
    assert len(lab.gc(yes=True)["items"]) == 1
    assert_empty(store.home.path)


def test_gc_takes_what_the_ui_deleted_and_models_that_a_resume_outdated(original, imported, store):
    run_id = lab.train("smoke", {"data.limit": 64, "name": "single"})["run_id"]
    assert lab.gc(yes=True)["items"] == []
    lab.train(None, ["train.epochs=8"], resume=run_id)
    store.client.delete_run(imported["run_id"])
    with pytest.raises(lab.UserError, match="deleted in MLflow"):
        lab.import_(original["zip"])
    kinds = {each["kind"] for each in lab.gc(yes=True)["items"]}
    assert kinds == {"sweep and 4 runs", "outdated logged model"}
    assert list(lab.runs()["name"]) == ["single"] and prediction("single")
    (model,) = store.client.search_logged_models(list(store.experiments()))
    store.client.delete_logged_model(model.model_id)
    assert len(lab.gc(yes=True)["items"]) == 1
    lab.delete("single", yes=True)
    assert_empty(store.home.path)


def test_a_sweep_that_another_store_began_is_left_alone(imported, store):
    store.client.set_tag(imported["run_id"], "geolip.store", "another")
    assert lab.gc(yes=True)["items"] == []
    with pytest.raises(lab.UserError, match="not deleted from here"):
        lab.delete("smoke", yes=True)


def test_a_name_that_a_run_shares_deletes_nothing(imported):
    lab.train("smoke", {"data.limit": 64})
    with pytest.raises(lab.UserError, match="Give an id"):
        lab.delete("smoke", yes=True)


def test_an_import_has_logged_models_and_keeps_the_users_files(imported, store, tmp_path):
    assert len(store.client.search_logged_models(list(store.experiments()))) >= 2
    store.client.log_text(imported["run_id"], "mine", "notes 12:30.txt")
    path = lab.export("smoke", tmp_path)["path"]
    lab.delete("smoke", yes=True)
    with pytest.raises(lab.UserError, match="name"):
        lab.import_(path, name="x" * 300)
    assert store.download(lab.import_(path)["run_id"], "notes 12:30.txt") == b"mine"


def edited(name, change):
    def apply(files):
        change(document := json.loads(files[name]))
        files[name] = json.dumps(document)

    return apply


def altered(original, path, change):
    with ZipFile(original["zip"]) as source:
        files = {name: source.read(name) for name in source.namelist()}
    change(files)
    with ZipFile(path, "w") as target:
        for name, content in files.items():
            target.writestr(name, content)
    return path


ESCAPES = [
    "../x",
    "/x",
    "artifacts/0/../../../x",
    "artifacts/0/..\\x",
    "tasks/x.py",
    "runs/01.json",
]
FAULTS = [(lambda files, name=name: files.update({name: "x"}), "the path") for name in ESCAPES] + [
    (lambda files: files.pop("sweep.json"), "sweep.json"),
    (lambda files: files.update({"runs/1.json": "[" * 100_000}), "is not a sweep"),
    (lambda files: files.update({"checkpoints/99": "x"}), "belongs to no trial"),
    (lambda files: files.update({"artifacts/1/config.yaml": "task: os:system"}), "another task"),
    (lambda files: files.update({"artifacts/1/config.yaml": "!!python/name:os.system"}), "import"),
    (lambda files: files.update({"artifacts/1/weights/best.safetensors": "cos\n"}), "best.safe"),
    (lambda files: files.update({f"artifacts/1/{'é' * 200}": "x"}), "the path"),
    (lambda files: files.update({"artifacts/1/history.json": "{}"}), "format"),
    (edited("runs/2.json", lambda d: d["tags"].update({"geolip.repeat_of": "1.0"})), "repeat_of"),
    (edited("runs/2.json", lambda d: d["metrics"].clear()), "no score"),
    (edited("sweep.json", lambda d: d.update(format=99)), "format"),
    (edited("sweep.json", lambda d: d.update(id="../x")), "id: "),
    (edited("sweep.json", lambda d: d["study"]["user_attrs"].clear()), "geolip"),
    (edited("runs/2.json", lambda d: d["tags"].pop("geolip.settings")), "geolip.settings"),
    (edited("runs/2.json", lambda d: d["metrics"].append(["../x", 1, 1, 1])), "metrics"),
]


@pytest.mark.parametrize(("change", "message"), FAULTS)
def test_a_bad_archive_is_refused_before_anything_is_written(
    original, home, tmp_path, change, message
):
    with pytest.raises(lab.UserError, match=message):
        lab.import_(altered(original, tmp_path / "bad.zip", change))
    assert not any(rows_in(home))


def test_a_cut_or_missing_archive_is_named(original, home, tmp_path):
    (tmp_path / "cut.zip").write_bytes(original["zip"].read_bytes()[:-99])
    for name in ("cut.zip", "gone.zip"):
        with pytest.raises(lab.UserError, match=name):
            lab.import_(tmp_path / name)


def test_links_and_pages_in_an_archive_stay_inert(original, home, tmp_path):
    (link := ZipInfo("artifacts/0/link")).external_attr = 0o120777 << 16
    extras = {link: str(tmp_path), "artifacts/0/alert.html": "<script>alert(1)</script>"}
    lab.import_(altered(original, tmp_path / "odd.zip", lambda files: files.update(extras)))
    (path,) = home.rglob("link")
    assert not path.is_symlink() and list(home.rglob("alert.html")) == []
