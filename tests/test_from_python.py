"""The lab as a notebook uses it: frames and arrays in, and a model that stays loaded."""

import json
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from PIL import Image
from sklearn.datasets import load_digits

import geolip_lab as lab
from geolip_lab import types
from geolip_model import GeometricTransformer

PIXELS, DIGITS = load_digits(return_X_y=True)
IMAGES = PIXELS.reshape(-1, 8, 8)[:300] / 16, DIGITS[:300]


def test_a_frame_trains_resumes_and_is_evaluated_after_the_store_has_moved(
    home, messages, monkeypatch
):
    frame = pl.read_csv(messages)
    run = lab.train({"extends": "text", "name": "pets", "train": {"epochs": 2}}, data=frame)
    from_file = lab.train("text", {"train.epochs": 2}, data=messages)
    assert run["metrics"] == from_file["metrics"]

    monkeypatch.setenv("GEOLIP_HOME", shutil.move(home, f"{home} moved"))
    assert lab.evaluate("pets")["metrics"]["test/loss"] == run["metrics"]["test/loss"]
    assert lab.evaluate("pets", frame.to_pandas())["metrics"] == lab.evaluate("pets")["metrics"]
    some = lab.evaluate("pets", frame.head(50))
    assert 0 < some["rows"] == 50 - some["left_out"] < 15
    longer = lab.train(overrides={"train.epochs": 3}, resume="pets")
    assert longer["run_id"] == run["run_id"] and lab.tables("pets")["curves"]["epoch"].max() == 3

    model = lab.load("pets")
    texts = frame["text"].head(3).to_list()
    assert model.predict(frame.head(3)) == model.predict(frame.to_pandas()["text"][:3])
    assert model.predict(frame.head(3)) == lab.predict(model, texts)["predictions"]


def test_a_loaded_model_ranks_labels_and_embeds_what_its_head_reads(store, tmp_path):
    run = lab.train("smoke", data=tuple(map(torch.tensor, IMAGES)))
    model, images = lab.load(run["run_id"]), IMAGES[0][:40]
    vectors, predictions = model.embed(images), model.predict(images, top_k=3)
    assert (vectors.shape, vectors.dtype) == ((40, model.config.model.d_model), np.float32)
    best = model.network.head(torch.from_numpy(vectors)).softmax(-1).topk(3)
    for each, chances, labels in zip(predictions, *map(torch.Tensor.tolist, best), strict=True):
        assert [top["label"] for top in each["top"]] == list(map(str, labels))
        assert [top["probability"] for top in each["top"]] == pytest.approx(chances, abs=1e-6)
        assert each["label"] == each["top"][0]["label"]
    assert "top" not in model.predict(images)[0]
    assert len(model.predict(images, top_k=99)[0]["top"]) == 10
    assert model.embed([]).shape == (0, 16)
    for wrong in (0, 2.5):
        with pytest.raises(lab.UserError, match=r"predict\.top_k"):
            model.predict(images, top_k=wrong)

    assert isinstance(model.network.backbone, GeometricTransformer)
    (path := tmp_path / "best.safetensors").write_bytes(
        store.download(run["run_id"], "weights/best.safetensors")
    )
    with pytest.raises(ValueError, match=r"lab\.load"):
        GeometricTransformer.load(path)


def test_a_flat_array_gets_the_shape_to_give(home):
    with pytest.raises(lab.UserError, match=r"features\[:, None\]"):
        lab.train("sequences", data=(PIXELS, DIGITS))
    with pytest.raises(lab.UserError, match=r"\(N, H, W\)"):
        lab.train("smoke", data=(PIXELS, DIGITS))


def test_splits_of_ragged_sequences_are_kept_as_given(home):
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(rng.integers(2, 6), 3)) for _ in range(70)]
    sums = np.array([row.sum() for row in rows])
    data = {"train": (rows[:40], sums[:40]), "val": (rows[40:60], sums[40:60])}
    run = lab.train("sequences", {"train.epochs": 1}, data=data | {"test": (rows[60:], sums[60:])})
    model = lab.load(run["run_id"])
    errors = [each["value"] for each in model.predict(rows[60:])] - sums[60:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(run["metrics"]["test/rmse"], rel=1e-4)
    with pytest.raises(lab.UserError, match="top_k is for classifiers"):
        model.predict(rows, top_k=2)


@pytest.mark.parametrize("data", [IMAGES, {"train": IMAGES}, pl.DataFrame({"text": ["a"]})])
def test_data_given_as_a_setting_is_sent_to_the_argument(data):
    with pytest.raises(lab.UserError, match="data="):
        lab.train("smoke", {"data.source": data})
    if not isinstance(data, dict):  # which would be overrides
        with pytest.raises(lab.UserError, match="data="):
            lab.train("smoke", data)


def test_without_a_validation_split_a_run_keeps_its_last_epoch(home, capsys):
    final = {"data.val_fraction": 0, "data.limit": None, "train.balancer": True}
    run = lab.train("smoke", final | {"train.patience": 1, "train.epochs": 3}, data=IMAGES)
    assert "240 train, 60 test" in capsys.readouterr().err
    assert run["metrics"]["best/epoch"] == 3 and "val/loss" not in run["metrics"]
    assert lab.evaluate(run["run_id"])["metrics"].items() <= run["metrics"].items()
    assert "changed" not in capsys.readouterr().err
    assert lab.doctor(run["run_id"])["run_id"] == lab.runs()["run_id"][0]
    assert lab.report(run["run_id"], home / "page.html")
    assert "test/accuracy" in lab.promote(run["run_id"], "final")["metrics"]
    with pytest.raises(lab.UserError, match="no validation score"):
        lab.promote(lab.train("smoke", final, data=IMAGES)["run_id"], "final")
    for refused in (lambda: lab.sweep("smoke", final), lambda: lab.autotune("digits", final)):
        with pytest.raises(lab.UserError, match=r"data\.val_fraction above 0"):
            refused()


def test_results_are_typed_dicts_that_draw_as_tables_with_links(store):
    labels = np.where(IMAGES[1] % 2, "<b>odd", "even")
    run = lab.train("smoke", data=(IMAGES[0], labels))
    results = {
        types.TrainResult: run,
        types.ModelVersion: lab.promote(run["run_id"], "m"),
        types.Evaluation: lab.evaluate(run["run_id"]),
        types.Diagnosis: lab.doctor(run["run_id"]),
        types.Comparison: lab.compare(run["run_id"], run["run_id"]),
        types.Predictions: lab.predict(run["run_id"], IMAGES[0], {"predict.top_k": 2}),
        types.SweepPreview: lab.sweep("smoke", dry_run=True),
    }
    for kind, result in results.items():
        assert set(result) == kind.__required_keys__
        assert result == json.loads(json.dumps(result)) == yaml.safe_load(yaml.safe_dump(result))
        assert "<table>" in result._repr_html_()
        assert type(copy := pickle.loads(pickle.dumps(result))) is dict and copy == result
        torch.save(result, path := store.home.path / "result.pt")
        assert torch.load(path) == result
    assert f'href="{store.link(store.find(run["run_id"]))}"' in run._repr_html_()
    page = results[types.Predictions]._repr_html_()
    assert "&lt;b&gt;odd (0." in page and "<b>" not in page and "270 more" in page


def test_a_single_image_gets_one_prediction(home):
    grey = lab.load(lab.train("smoke", {"train.epochs": 1}, data=IMAGES)["run_id"])
    pixels = np.repeat(IMAGES[0][..., None], 3, -1) * [1, 0.5, 0]
    colour = lab.load(lab.train("smoke", {"train.epochs": 1}, data=(pixels, IMAGES[1]))["run_id"])
    for one in (pixels[0], IMAGES[0][0], Image.new("RGB", (9, 9)), torch.rand(20, 30, 3)):
        for model in (grey, colour):
            assert model.predict(one) == model.predict([one])
    assert colour.embed(torch.rand(3, 8, 8)).shape == (1, 16)
    assert len(grey.predict(torch.rand(3, 8, 8))) == 3
    assert len(colour.predict([torch.rand(3, 8, 8).bfloat16()] * 2)) == 2
    with pytest.raises(lab.UserError, match="Reshape flattened"):
        grey.predict(PIXELS[:5] / 16)
    for columns in ({"image": "a.png"}, {"pixels": pixels}):
        with pytest.raises(lab.UserError, match="Give a list"):
            grey.predict(columns)


def test_an_array_may_name_files_and_a_lone_sequence_is_sent_to_a_list(home, tmp_path):
    rows = torch.randn(40, 3, 2)
    run = lab.train("sequences", {"train.epochs": 1}, data=(rows, rows.mean((1, 2))))
    np.savez(path := tmp_path / "rows.npz", features=rows)
    model = lab.load(run["run_id"])
    assert model.predict(np.array([str(path)])) == model.predict([path])
    with pytest.raises(lab.UserError, match="single sequence in a list"):
        model.predict(rows[0])


def test_a_result_in_the_place_of_its_id_is_refused(store):
    for call in (lab.doctor, lab.report, lab.tables, lab.runs, lambda run: lab.train(resume=run)):
        with pytest.raises(lab.UserError, match=r'result\["run_id"\]'):
            call({"run_id": "abcdef"})


def test_misplaced_arguments_are_named(home):
    frame = pl.DataFrame({"text": ["a"], "label": [1]})
    for overrides in ("train.epochs=1", frame.to_pandas()):
        with pytest.raises(lab.UserError, match="a list of KEY=VALUE"):
            lab.train("smoke", overrides)
    with pytest.raises(lab.UserError, match="Put a text in a list"):
        lab.train("shakespeare", data="To be, or not to be. " * 50)
    with pytest.raises(lab.UserError, match="copy of data=, read for the task text"):
        lab.train("text", data=IMAGES)


@pytest.mark.slow
def test_arrays_sweep(home, ray_running):
    sweep = lab.sweep("smoke", data=IMAGES, trials=2)
    assert set(sweep) == types.SweepResult.__required_keys__
    assert set(sweep["best"]) == types.Trial.__required_keys__
    assert sweep._repr_html_().count("href=") == 4 and "rivals" not in sweep._repr_html_()
    assert lab.sweep("smoke", data=IMAGES, trials=3)["run_id"] == sweep["run_id"]
    assert lab.evaluate("smoke", split="val")["metrics"]["val/accuracy"] >= sweep["best"]["value"]
    plan = lab.autotune(((IMAGES[0] * 255).astype("uint8"), IMAGES[1]), dry_run=True)
    assert plan["reasons"]["task"].startswith("images")


def test_a_dry_run_shows_sizes_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GEOLIP_HOME", str(tmp_path / "none"))
    preview = lab.sweep("quickstart", dry_run=True)
    assert preview["space"]["model.n_anchors"] == "4 to 64, log"
    assert len({sample["n_parameters"] for sample in preview["samples"]}) == 5
    assert not (tmp_path / "none").exists()
