"""What leaves the store has no path, host, row or trace of a row, and says what it does have."""

import getpass
import io
import json
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import mlflow
import pytest
from markdown_it import MarkdownIt
from safetensors import safe_open

import geolip_lab as lab
from geolip_experiments.tracking.versions import describe_versions

SECRET, ROOT = "zanzibar", Path(__file__).parents[1]
TEXTS = ["the old cat", "dog runs by the pond"]


@pytest.fixture
def planted(bert, messages, tmp_path):
    """The word is in a row, in paths, in names, and in and beside the encoder's files."""
    (folder := tmp_path / SECRET).mkdir()
    encoder = Path(shutil.move(bert, folder / f"{SECRET}-bert"))
    for name in ("notes.txt", "api_tokens.json", "vocab.notes"):
        (encoder / name).write_text(json.dumps(SECRET))
    for name, key in (("config.json", "_name_or_path"), ("tokenizer_config.json", "name_or_path")):
        settings = json.loads((encoder / name).read_text())
        (encoder / name).write_text(json.dumps(settings | {key: str(encoder)}))
    header, *rows = messages.read_text().split("\n")
    source = folder / "messages.csv"
    source.write_text("\n".join([header, f"cat {SECRET} {SECRET},feline", *rows]))
    settings = {"data.source": source, "data.encoder": encoder, "data.test_fraction": 0}
    return settings | {"train.epochs": 1, "model.d_model": 16, "model.n_anchors": 16}


def files_of(path):
    """Also those inside zip files."""

    def opened(name, content):
        yield name, content
        if name.endswith((".zip", ".npz")):
            with zipfile.ZipFile(io.BytesIO(content)) as file:
                for member in file.namelist():
                    yield from opened(f"{name}/{member}", file.read(member))

    files = [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]
    return dict(
        pair
        for each in files
        for pair in opened(str(each.relative_to(path.parent)), each.read_bytes())
    )


def assert_private(path, home):
    words = [SECRET, path.parent, home, ROOT, sys.prefix, f"{Path.home()}/", "/tmp/"]
    quoted = [f'"{name}"' for name in (platform.node(), getpass.getuser())]
    for name, content in files_of(path).items():
        assert SECRET not in name
        for word in (*words, *([] if ".py" in name else quoted)):
            assert str(word).encode() not in content, (word, name)


@pytest.mark.parametrize("format", ["mlflow", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_planted_word_is_in_no_byte_of_an_export(planted, home, tmp_path, format):
    named = {"name": SECRET, "experiment": SECRET, "tags.owner": SECRET, "data.encoder_layers": 1}
    source = planted["data.source"].rename(planted["data.source"].with_stem(SECRET))
    run = lab.train(
        "text-pretrained", planted | named | {"data.source": source, "model.architecture": "plain"}
    )
    lab.promote(SECRET, SECRET)
    expected = lab.load(run["run_id"]).predict(TEXTS)
    result = lab.export(f"models:/{SECRET}@champion", folder := tmp_path / "sent", format=format)
    assert_private(folder, home)
    assert all(each in (folder / "README.md").read_text() for each in result["from_data"])
    shutil.rmtree(tmp_path / SECRET)
    for ours, theirs in zip(lab.load(folder).predict(TEXTS), expected, strict=True):
        assert ours["probability"] == pytest.approx(theirs["probability"], abs=1e-4)


def test_rows_go_in_only_on_request(planted, home, tmp_path, capsys):
    run_id = lab.train("text-pretrained", planted)["run_id"]
    bare = tmp_path / "bare"
    assert "vocabulary" not in str(lab.export(run_id, bare)["from_data"])
    with safe_open(bare / "artifacts/best.safetensors", "np") as file:
        assert not [key for key in file.keys() if re.match("rows|.*neighbours", key)]  # noqa: SIM118
    with pytest.raises(lab.UserError, match="--examples"):
        lab.explain(str(bare))
    assert lab.explain(str(bare), "old cat")["evidence"]
    with pytest.raises(lab.UserError, match="does not know its own rows"):
        lab.evaluate(str(bare))
    assert (
        "cannot check for training rows" in lab.evaluate(str(bare), planted["data.source"])["note"]
    )
    assert "cannot check for training rows" in capsys.readouterr().err
    assert lab.promote(str(bare), "m")["run_id"] == run_id

    held = lab.export(run_id, full := tmp_path / "full", examples=True)["from_data"]
    assert "embeddings" in str(held) and "examples" in str(held)
    expected = lab.explain(run_id)["anchors"], lab.load(run_id).predict(TEXTS)
    planted["data.source"].unlink()
    assert (lab.explain(str(full))["anchors"], lab.load(full).predict(TEXTS)) == expected


def test_a_word_of_one_row_stays_out_of_a_vocabulary(planted, home, tmp_path):
    settings = {
        "data.source": planted["data.source"],
        "data.val_fraction": 0,
        "data.test_fraction": 0,
    }
    run = lab.train("text", settings | {"predictor": "linear"})
    assert "vocabulary" in str(lab.export(run["run_id"], tmp_path / "sent")["from_data"])
    assert_private(tmp_path / "sent", home)


@pytest.mark.slow
def test_an_archive_of_a_sweep(planted, home, new_home, ray_running, tmp_path, monkeypatch):
    planted["data.encoder"] = planted["data.encoder"].rename(tmp_path / SECRET / "bert")
    settings = planted | {"sweep.confirm_top": 0}
    lab.sweep("text-pretrained", settings, name="ours", trials=2)
    (mine := tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(lab.UserError, match="exists already"):
        lab.export("ours", mine)
    assert mine.read_text() == "mine"
    lab.export("ours", backup := tmp_path / "backup.zip", backup=True)
    assert any(SECRET.encode() in content for content in files_of(backup).values())
    lab.export("ours", sent := tmp_path / "sent.zip")
    assert_private(sent, home)
    assert not any(b"network/neighbours" in content for content in files_of(sent).values())

    monkeypatch.setenv("GEOLIP_HOME", str(new_home()))
    lab.import_(sent)
    monkeypatch.chdir(tmp_path / SECRET)
    assert len(lab.load("ours").predict(TEXTS)) == 2
    assert len(lab.sweep("text-pretrained", settings, name="ours", trials=3)["trials"]) == 3


def test_a_version_from_the_ui_works_and_explains_itself(planted, store, tmp_path, monkeypatch):
    runs = [lab.train("text-pretrained", planted | {"seed": seed}) for seed in (0, 1)]
    logged = store.client.search_logged_models(list(store.experiments()))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)  # as in the UI's server
    store.client.create_registered_model("ui")
    store.client.create_model_version("ui", logged[0].model_uri, model_id=logged[0].model_id)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    describe_versions(store)
    assert "geolip predict models:/ui/1 " in store.client.get_model_version("ui", 1).description
    shutil.rmtree(tmp_path / SECRET)
    assert len(lab.load("models:/ui/1").predict(TEXTS)) == 2
    for name in ("geolip.zip", "model.safetensors"):  # the code and the encoder are there once
        copies = list(store.home.artifacts.rglob(name))
        assert len(copies) == len(runs) and copies[0].samefile(copies[1])


@pytest.mark.parametrize("preset", ["table", "recall"])
def test_a_cards_example_runs_and_its_names_are_whole(preset, home, tmp_path):
    names = ["<i>age</i>", "a|`b`'c"]
    rows = [f"{n * 7 % 50 / 2},{'xy'[n % 2]},{'ab'[n % 2]}" for n in range(60)]
    (source := tmp_path / "rows.csv").write_text("\n".join([",".join([*names, "label"]), *rows]))
    own = (
        {"data.source": source, "predictor": "linear"}
        if preset == "table"
        else {"options.rows": 64}
    )
    lab.export(lab.train(preset, own | {"train.epochs": 1})["run_id"], folder := tmp_path / "sent")
    parts = MarkdownIt().parse(card := (folder / "README.md").read_text())
    spans = [
        each.content for part in parts for each in part.children or () if each.type == "code_inline"
    ]
    assert "epochs" not in card and (preset != "table" or set(names) <= set(spans))
    (shell,) = (part.content for part in parts if part.info == "sh")
    geolip = 'geolip() { printf "%s\\0" "$@"; }\n'
    words = subprocess.check_output(["sh", "-c", geolip + shell], cwd=folder, text=True).split("\0")
    given = words[2] if preset == "recall" else folder / words[2]
    assert words[:2] == ["predict", "./"] and "error" not in lab.load(folder).predict([given])[0]
    needs = (folder / "requirements.txt").read_text()
    assert not re.search("polars|scipy|pillow|ray|^mlflow=", needs, re.MULTILINE)
    assert mlflow.models.Model.load(folder).signature
