"""An ONNX export gives the original's answers, and needs no more than its own requirements."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import geolip_lab as lab
from geolip_experiments.config import load_config, override
from geolip_experiments.ensembling import Blend, Selection
from geolip_experiments.fitting import fit_predictor
from geolip_experiments.onnx import checking
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Effort
from geolip_experiments.tracking.card import Results
from geolip_experiments.tracking.exporting import export_model
from geolip_experiments.training.loop import Trainer

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SEVEN, TICKETS = ROOT / "docs/images/seven.png", ROOT / "docs/data/tickets.csv"
ONE = {"train.epochs": 1, "model.n_layers": 1}


def mixed(folder, columns, target="label"):
    draw, count = np.random.default_rng(0), 240
    size, city = draw.normal(size=count), draw.choice(list("abcdefgh"), count)
    words = ["old", "red", "cat", "dog", "tree", "runs", "pond", "tax", "law"]
    for number in range(count if "picture" in columns else 0):
        pixels = draw.integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    signal = size + np.isin(city, list("aceh"))
    every = {
        "size": np.where(draw.random(count) < 0.1, np.nan, size),
        "price": [f"${each:,.2f}" for each in draw.lognormal(7, 1, count)],
        "city": city,
        "day": (np.datetime64("2022-01-01") + draw.integers(900, size=count)).astype(str),
        "member": draw.choice(["yes", "no"], count),
        "text": [" ".join(draw.choice(words, draw.integers(3, 9))) for _ in size],
        "reply": [" ".join(draw.choice(words, draw.integers(3, 9))) for _ in size],
        "picture": [f"{number}.png" for number in range(count)],
        "steps": [json.dumps(draw.normal(size=(draw.integers(1, 5), 3)).tolist()) for _ in size],
    }
    labels = {
        "label": np.array(["low", "mid", "high"])[np.digitize(signal, [0, 1])],
        "labels": [
            ";".join(["big"] * int(s > 0) + [c])
            for s, c in zip(size, np.where(signal > 1, "x", "y"), strict=True)
        ],
        "target": 100 * signal,
    }
    frame = pl.DataFrame({name: every[name] for name in columns} | {target: labels[target]})
    frame.write_csv(path := folder / "rows.csv")
    return path


def ensemble(preset, settings, networks):
    """Of every baseline that suits the data, and a network with each of `networks` as settings."""
    setup = Setup.load(load_config(preset, ONE, settings))
    task, data = setup.task, setup.data
    models = [fit_predictor(task, data, kind, Effort()) for kind in task.predictors()]
    for each in networks:
        list((trainer := Trainer(override(setup.config, each), data)).epochs())
        models.append(model := trainer.best_model())
        for name, tensor in model.weights.items():  # so that no part is still idle
            if (
                tensor.is_floating_point()
                and not name.startswith(("linear", "share"))
                and "running" not in name
            ):
                tensor += 0.05 * torch.randn_like(tensor)
    shares = dict.fromkeys(range(len(models)), 1 / len(models))
    blend = Blend(shares, shares, {"scale": 1.5}, {})
    return Selection(task, models, bool).predictor(blend, data.info, dict(data.start))


def script(folder, *arguments, python=sys.executable):
    done = subprocess.run(
        [python, "-B", folder / "predict.py", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["predictions"]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for a, b in zip(ours, theirs, strict=True):
        assert (a.get("label"), a.get("labels"), a.get("error")) == (
            b.get("label"),
            b.get("labels"),
            b.get("error"),
        )
        for key in {"probability", "probabilities", "value"} & a.keys():
            assert b[key] == pytest.approx(a[key], abs=1e-4, rel=1e-4)


FIELDS = ["size", "price", "city", "day", "member"]
OPTIONS = {"model.attention": "anchor", "model.window": 2, "model.svd_rank": 2, "model.tap_dim": 4}
OPTIONS |= {
    "model.n_layers": 2,
    "model.cm_gate": True,
    "model.alignment": "procrustes",
    "model.input_rotor": True,
}
CASES = {
    "fields": ("table", FIELDS, "label", {}, [{"model.n_layers": 2}]),
    "a number": ("table", FIELDS, "target", {}, [{"model.architecture": "plain"}]),
    "a pair": ("text", ["text", "reply", "size"], "labels", {"data.max_length": 6}, [OPTIONS]),
    "all kinds": (
        "table",
        ["picture", "steps", "city"],
        "label",
        {},
        [{"model.pooling": "readout"}],
    ),
    "convolutions": (
        "images",
        ["picture"],
        "label",
        {"data.image_size": 16},
        [{"model.architecture": "conv"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_predictor_and_every_kind_of_column(case, home, tmp_path):
    preset, columns, target, settings, networks = CASES[case]
    source = mixed(tmp_path, columns, target)
    model = ensemble(
        preset, settings | {"data.source": source, "data.time_column": "none"}, networks
    )
    export_model(model, Results({}), folder := tmp_path / "out", True, False)
    assert_same(model.answer(source), script(folder, source))


@pytest.mark.parametrize("settings", [{"data.state_layers": 2}, {"data.encoder_layers": 1}])
def test_an_encoder(bert, messages, tmp_path, settings):
    own = {"data.encoder": bert, "data.source": messages, "data.max_length": 8, "model.d_model": 16}
    model = ensemble("text-pretrained", own | settings, [{}])
    export_model(model, Results({}), folder := tmp_path / "out", True, False)
    texts = ["cat", "the old dog runs by the pond", "red tree " * 700]
    assert_same(model.answer(texts), script(folder, *texts))


@pytest.fixture(scope="module")
def exports(new_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports é")
    rows = mixed(folder, FIELDS)
    trainings = {
        "text": ("text-pretrained", {"data.source": TICKETS}),
        "image": ("smoke", {}),
        "table": (
            "table",
            {"data.source": rows, "predictor": "boosting", "data.time_column": "none"},
        ),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(new_home()))
        models = {}
        for name, given in zip(trainings, (TICKETS, SEVEN, rows), strict=True):
            run_id = lab.train(*trainings[name])["run_id"]
            lab.export(run_id, folder / name, format="onnx")
            models[name] = lab.load(run_id), folder / name, given
        return models


def test_a_fresh_environment_of_its_requirements_is_small_and_enough(exports, tmp_path):
    uv, python = shutil.which("uv") or ROOT / ".uv/bin/uv", tmp_path / "bin/python"
    subprocess.run(
        [uv, "venv", "-q", "--no-config", "--python", sys.executable, tmp_path], check=True
    )
    lists = [f"--requirement={folder}/requirements.txt" for _, folder, _ in exports.values()]
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-config", "--python", python, *lists], check=True
    )
    assert sum(path.lstat().st_size for path in tmp_path.rglob("*")) < 300e6
    for model, folder, given in exports.values():
        assert_same(model.predict(given), script(folder, given, python=python))


def test_it_switches_off_the_runtimes_telemetry(exports, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    probe = """
import os, sys
class Stop:
    def find_spec(name, *_):
        if name == "onnxruntime":
            sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY", "on"))
sys.meta_path.insert(0, Stop)
from predict import predict
predict(["late"])
"""
    done = subprocess.run(
        [sys.executable, "-Bc", probe], cwd=exports["text"][1], capture_output=True
    )
    assert done.stderr == b"1\n"


def test_its_script_reads_a_file_as_people_save_it(exports, tmp_path):
    model, folder, source = exports["table"]
    rows = pl.read_csv(source, infer_schema=False).head(20).rename(str.upper)
    german = pl.col("SIZE", "PRICE").str.replace_many({".": ",", ",": "."})
    text = rows.with_columns(german)[:, ::-1].write_csv(separator=";", line_terminator="\r\n")
    (path := tmp_path / "new.csv").write_text(
        f"\ufeffMembers\n\n{text};;;;;\nx;no;never;a;$1,00;1\n"
    )
    *found, bad = script(folder, path)
    assert_same(model.predict(source)[:20], found)
    assert bad == {"input": "new.csv:25", "error": "day is 'never', not a date."}


def test_its_script_tells_a_text_from_a_file_as_the_lab_does(exports, tmp_path):
    model, folder, _ = exports["text"]
    (path := tmp_path / "rows.txt").write_text("text\tlabel\nhello\tlogin\n")
    assert_same(model.predict(path), script(folder, path))
    (tmp_path / "rows.dat").write_text("hello")
    (tmp_path / "empty.csv").write_text("id,text\n")
    for name in ("rows.dat", "empty.csv", "no such.csv"):
        command = [sys.executable, "-B", folder / "predict.py", tmp_path / name]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 2 and name in done.stderr


def test_the_labs_commands_take_it(exports, home, tmp_path):
    model, folder, source = exports["table"]
    assert_same(model.predict(source), lab.load(folder).predict(source))
    assert lab.predict(str(folder), source, output=tmp_path / "scored.csv")["rows"] == 240
    with pytest.raises(lab.UserError, match="only predicts"):
        lab.evaluate(str(folder), source)


def test_what_cannot_be_exported_is_refused_by_name(home, tmp_path, monkeypatch):
    lab.train("recall", {"name": "memory", "train.epochs": 1, "options.rows": 64})
    with pytest.raises(lab.UserError, match="task recall cannot be exported"):
        lab.export("memory", tmp_path / "out", format="onnx")
    lab.train("smoke", {"name": "digits", "predictor": "linear"})
    check = checking.check_export

    def with_another_scale(model, folder):
        model.info["calibration"]["scale"] *= 1.01
        return check(model, folder)

    monkeypatch.setattr("geolip_experiments.onnx.writing.check_export", with_another_scale)
    with pytest.raises(lab.UserError, match="differs from the model"):
        lab.export("digits", tmp_path / "out", format="onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_leaves_the_callers_logging_as_it_was(home, tmp_path):
    run_id = lab.train("table", {"predictor": "linear"}, data=mixed(tmp_path, ["size"]))["run_id"]
    logging.disable(logging.INFO)
    try:
        lab.export(run_id, tmp_path / "out", format="onnx")
        assert logging.root.manager.disable == logging.INFO
    finally:
        logging.disable(logging.NOTSET)
