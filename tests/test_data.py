"""People's files, from `geolip data` through training to `predict`."""

import errno
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest
from PIL import Image

import geolip_lab as lab
from geolip_experiments.config import dump, load_config
from geolip_lab.cli import printing

QUICK = {"train.epochs": 1}
CHORES = [f"{verb} the {thing}" for verb in ("water", "boil") for thing in "abcdefghij"]
TICKETS = pl.DataFrame(
    {
        "text": [f"ticket number {n}" for n in range(20)],
        "details": CHORES,
        "label": ["garden"] * 10 + ["kitchen"] * 10,
    }
)


@pytest.fixture(autouse=True)
def _in_a_new_folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inputs(*arguments):
    return [each["input"] for each in lab.predict(*arguments)["predictions"]]


def test_a_run_keeps_what_geolip_data_shows(store, capsys):
    TICKETS.with_columns(split=pl.Series(["train", "train", "val", "test"] * 5)).write_csv("a.csv")
    summary = lab.data("a.csv")
    assert (summary["task"], summary["classes"]) == ("text", ["garden", "kitchen"])
    assert summary["splits"] == {"train": 10, "val": 5, "test": 5}
    assert summary["counts"]["train"] == {"garden": 6, "kitchen": 4}
    printing.data(summary)
    assert "ticket number 0" in capsys.readouterr().out
    run = lab.train("text", QUICK, data="a.csv")
    assert json.loads(store.download(run["run_id"], "data.json")) == summary


def test_only_stored_data_is_read_by_an_earlier_releases_rules():
    TICKETS.with_columns(split=pl.Series(["train", "test"] * 10)).write_csv("a.csv")
    written = {"extends": "text", "format": 1, "data": {"source": "a.csv", "vocab_size": 500}}
    for overrides in (QUICK, QUICK | {"data.reader": 1}):
        assert lab.evaluate(lab.train(written, overrides)["run_id"])["rows"] == 10


def test_predict_reads_a_table_as_training_did_and_takes_no_path_for_a_text(tmp_path):
    TICKETS.write_csv("carets.csv", separator="^")
    settings = {"data.separator": "^", "data.text_column": 2}
    model = lab.load(lab.train("text", QUICK | settings, data="carets.csv")["run_id"])
    TICKETS.select("details", "text").write_csv("commas.csv")
    TICKETS.write_excel("book.xlsx")
    for source in ("carets.csv", "commas.csv", "book.xlsx", TICKETS):
        assert inputs(model, source) == CHORES
    assert inputs(model, "commas.csv", ["data.text_column=text"])[0] == "ticket number 0"

    Image.new("L", (2, 2)).save("a photo.png")
    (tmp_path / "inbox").mkdir()
    for argument, overrides, message in [
        ("commas.csv", ["data.text_column=detials"], "'detials', but the columns"),
        ("a photo.png", [], "is an image"),
        ("inbox", [], "is a folder"),
        (str(tmp_path / "inbox"), [], "is a folder"),
    ]:
        with pytest.raises(lab.UserError, match=message):
            lab.predict(model, argument, overrides)
    assert inputs(model, ["inbox", "."]) == ["inbox", "."]

    (tmp_path / "cut.jsonl").write_text('{"details": "so good \\ud83d"}')
    assert inputs(model, "cut.jsonl") == ["so good ?"]


@pytest.mark.slow
def test_weights_help_a_rare_class():
    rng = np.random.default_rng(0)
    labels = (np.arange(1000) % 20 == 0).astype(int)
    rows = rng.normal(size=(1000, 1, 2)) + labels[:, None, None], labels
    rare = rows[0][labels == 1]
    found = []
    for weight in (None, "balanced"):
        settings = {
            "train.class_weight": weight,
            "train.metric": "val/macro_f1",
            "model.n_layers": 1,
        }
        run = lab.train("sequences", settings | {"train.epochs": 3}, data=rows)
        found.append(np.mean([p["label"] == "1" for p in lab.load(run["run_id"]).predict(rare)]))
    assert found[1] > found[0] + 0.25


def test_numbers_in_yaml_stay_as_written_where_text_is_meant(tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "name: 007\ndata: {text_column: 1, label_column: 2024}\nseed: 007\n"
        "tags: {batch: 007, plate: 1e3, release: 1.10, reviewed: no, count: 7}"
    )
    config = load_config(path)
    assert (config.name, config.data.text_column, config.data.label_column) == ("007", "1", "2024")
    assert list(config.tags.values()) == ["007", "1e3", "1.10", "no", 7] and config.seed == 7
    path.write_text(dump(config))
    assert load_config(path) == config


def test_arrays_and_ranges_are_choices():
    space = {
        "model.n_anchors": np.array([8, 16]),
        "seed": range(2),
        "train.lr": np.logspace(-3, -2, 2),
    }
    found = load_config("smoke", {"sweep.space": space}).sweep.space
    assert [list(span.choices) for span in found.values()] == [[8, 16], [0, 1], [0.001, 0.01]]


def test_mlflows_variable_names_the_experiment_unless_the_user_does(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    assert load_config("smoke").experiment == "team"
    assert load_config("smoke", ["experiment=mine"]).experiment == "mine"


def test_a_model_larger_than_memory_is_refused_with_both_sizes():
    with pytest.raises(
        lab.UserError, match=r"parameters, which take [\d,.]+ GiB .* has [\d,.]+ GiB"
    ):
        lab.train("smoke", {"model.d_model": 1_000_000})


def test_a_full_disk_is_named_with_the_epoch_that_is_kept(monkeypatch, capsys):
    from geolip_experiments.tracking.record import RunWriter

    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def last_write(descriptor):
        patch.setattr(os, "fsync", fill)
        patch.setattr(RunWriter, "write", lambda *_: None)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: "Run " in capsys.readouterr().err and last_write(_))
        with pytest.raises(lab.UserError, match="No space left"):
            lab.train("smoke")
    assert "with epoch 1 kept. Continue with: geolip train --resume" in capsys.readouterr().err
    assert lab.runs()["state"].to_list() == ["INTERRUPTED"]
    run = lab.train(resume=lab.runs()["run_id"][0])
    monkeypatch.setattr("geolip_experiments.tracking.registry.promote", fill)
    with pytest.raises(lab.UserError, match=r"^The disk of .* is full"):
        lab.promote(run["run_id"], "m")


def test_a_data_set_is_fetched_from_a_hub(geolip, tmp_path):
    TICKETS.write_parquet(tmp_path / "rows")
    content, commit = (tmp_path / "rows").read_bytes(), "a" * 40
    name, digest = "data/train-00000-of-00001.parquet", hashlib.sha1(content).hexdigest()

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            about = {"id": "owner/chores", "sha": commit, "siblings": [{"rfilename": name}]}
            tree = [{"type": "file", "path": name, "size": len(content), "oid": digest}]
            listed = json.dumps(tree if "/tree/" in self.path else about).encode()
            body = content if "/resolve/" in self.path else listed
            self.send_response(200 if "/datasets/owner/chores" in self.path else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", digest)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        others = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        shown = geolip("data", "hf://datasets/owner/chores", "--json", env=others | hub)
        server.shutdown()
    assert json.loads(shown.stdout)["splits"] == {"train": 16, "val": 2, "test": 2}
