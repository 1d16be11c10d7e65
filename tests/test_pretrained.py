"""Frozen encoders. These are tiny and random, made here, so nothing is downloaded."""

import pickle
import shutil
from hashlib import sha256

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import geolip_lab as lab
from geolip_data import Split
from geolip_data.core import objects
from geolip_data.encoders import FrozenEncoder, cache
from geolip_data.inputs.states import TextStates
from geolip_data.reading import Reading
from geolip_experiments.config import load_config
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import EncoderProbe, built_in_task
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.encoders import with_encoder

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def settings(bert, messages):
    return {"data.encoder": bert, "data.source": messages, "train.epochs": 2, "model.d_model": 16}


@pytest.fixture
def encoded(monkeypatch):
    """How many rows each call of the encoder was given."""
    counts, encode = [], FrozenEncoder.text_states
    monkeypatch.setattr(
        FrozenEncoder, "text_states", lambda self, *a: counts.append(len(a[0])) or encode(self, *a)
    )
    return counts


def test_a_model_starts_at_the_best_linear_baseline(settings):
    setup = Setup.load(load_config("text-pretrained", settings, ["model.architecture=plain"]))
    network = setup.task.network().eval()
    network.load_state_dict(setup.data.start, strict=False)
    model = Predictor(setup.config, setup.data.info, network.state_dict(), {}, "")
    scores = model.score(setup.data.val, "val")
    assert scores["val/accuracy"] >= setup.baselines[0]["metrics"]["val/accuracy"] > 0.9


def test_texts_are_encoded_once_and_predicted_as_they_were_scored(settings, encoded):
    run = lab.train("text-pretrained", settings)
    assert sum(encoded) == 300 + 1  # and the logged model's example
    assert run["metrics"]["test/accuracy"] > 0.9
    assert [each["name"] for each in run["baselines"]] == [
        "linear on the encoder",
        "n-grams with a linear model",
    ]
    model = lab.load(lab.train("text-pretrained", settings | {"seed": 1})["run_id"])
    lab.evaluate(model)
    assert sum(encoded) == 300 + 2
    cat, dog, other = model.predict(["the old cat", "dog runs by the pond", "tax law"])
    assert (cat["label"], dog["label"]) == ("feline", "canine")
    assert other["novelty"] > max(cat["novelty"], dog["novelty"])
    assert model.embed(["cat", "a dog"]).shape == (2, model.config.model.n_anchors)
    encoded.clear()
    assert model.explain()["anchors"][0]["examples"][0]["token"] in ("cat", "dog") and not encoded


@pytest.mark.parametrize("layers", [None, 2])
def test_each_state_of_a_text_is_traced_to_its_characters(bert, layers):
    encoder, special = FrozenEncoder(str(bert)), [] if layers else [""]
    encoder.prompt = "tax law "
    text = "The  old CAT, dog"
    names = [text[a:b] for a, b in encoder.text_spans(text, 64, layers)]
    assert names == [*special * 3, "The", "old", "CAT", ",", "dog", *special]
    for text, most in [
        ("The  old CAT, dog", 64),
        ("The old CAT, dog", 3),
        ("red dog " * 600, 50),
        ("red dog " * 600, 2000),
    ]:
        spans, ((states, _),) = (
            encoder.text_spans(text, most, layers),
            encoder.text_states([text], most, layers),
        )
        assert len(spans) == len(states)
        covered = {place for span in spans for place in range(*span)}
        assert all(place in covered for place, letter in enumerate(text) if letter != " ")


def test_last_states_keep_the_name_that_is_in_stored_runs_fingerprints(bert, tmp_path):
    encoder, info = (
        FrozenEncoder(str(bert)),
        {"max_length": 8, "columns": [{"name": "t", "kind": "text"}]},
    )
    parts = TextStates(["t"], info, Reading(cache=tmp_path), encoder).encode(
        {"t": objects(["cat"])}
    )
    key = f'2 ["{encoder.digest}", "", 8, ["cat"]]'
    assert parts["states"].path.stem == sha256(key.encode()).hexdigest()[:24]


def test_top_layers_are_averaged_over_the_words_alone(bert):
    encoder = FrozenEncoder(str(bert))
    ((ids,),) = encoder.cut(["the old cat"], 64)
    hidden = encoder.run(
        encoder.model, torch.tensor([ids]), output_hidden_states=True
    ).hidden_states
    expected = torch.nn.functional.layer_norm(torch.cat(hidden[-2:]), (32,)).mean(0)[1:-1]
    ((states, summary),) = encoder.text_states(["the old cat"], 64, 2)
    assert np.allclose(states, expected, atol=1e-2)
    assert np.array_equal(summary, encoder.text_states(["the old cat"], 64)[0][1])


def test_an_interrupted_pass_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CHUNK", 4)
    rows = [(torch.full((1 + n % 3, 2), n).half(), torch.tensor([n / 1])) for n in range(10)]
    asked = []

    def encode(some):
        asked.append(some[0])
        if asked == [0, 4]:
            with next(tmp_path.glob("*/*.states")).open("ab") as file:
                file.write(b"torn")
            raise KeyboardInterrupt
        return [rows[n] for n in some]

    with pytest.raises(KeyboardInterrupt):
        cache.cached_states(tmp_path, "key", np.arange(10), encode)
    states = cache.cached_states(tmp_path, "key", np.arange(10), encode)
    assert asked == [0, 4, 4, 8]
    split = pickle.loads(pickle.dumps(Split({"states": states, "label": torch.arange(10)})))
    batches = list(split.batches(3, torch.Generator()))
    assert sorted(label for batch in batches for label in batch["label"].tolist()) == [*range(10)]
    for batch in batches:
        assert torch.equal(
            batch["states"].sum((1, 2)), (2 * batch["label"] * batch["length"]).half()
        )
        assert torch.equal(batch["summary"][:, 0], batch["label"].float())


def test_images_and_numbers_go_through_an_encoder(tmp_path, home):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(image_size=8, patch_size=4, intermediate_size=32, **SMALL)
    transformers.ViTModel(config).save_pretrained(folder := tmp_path / "vit")
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.5], "image_std": [0.3]}')
    levels = np.random.default_rng(0).uniform(90, 170, 120)
    images = [Image.new("L", (9, 9), int(level)) for level in levels]
    settings = {"data.encoder": folder, "data.image_size": 12, "train.epochs": 30}
    run = lab.train("images-pretrained", settings, data=(images, levels))
    assert run["metrics"]["test/r2"] > 0.9
    assert lab.load(run["run_id"]).predict(images[:1])[0]["value"] == pytest.approx(
        levels[0], abs=8
    )
    boxes = {tuple(each["box"]) for each in lab.explain(run["run_id"], images[0])["evidence"]}
    assert boxes <= {(x, y, x + 4, y + 4) for x in (0, 4, 8) for y in (0, 4, 8)} and boxes
    assert lab.tables(run["run_id"])["predictions"].columns == ["true", "predicted"]
    with pytest.raises(lab.UserError, match=r"data\.flip cannot act"):
        lab.train("images-pretrained", settings | {"data.flip": True}, data=(images, levels))


def test_weights_in_a_pickle_are_not_loaded(settings, bert):
    (bert / "model.safetensors").rename(bert / "pytorch_model.bin")
    with pytest.raises(lab.UserError, match="safetensors"):
        lab.train("text-pretrained", settings)


@pytest.mark.slow
def test_a_pretrained_model_is_profiled_and_aligned(bert, messages, tmp_path):
    name = f"hf:{bert}"
    result = lab.align(name, name, data=messages, output=tmp_path)
    same = [row for row in result["layers"] if row["layer_a"] == row["layer_b"]]
    assert len(same) == 2 and all(row["explained"] > 0.999 > row["shuffled"] for row in same)
    assert all(0.3 < row["random_qk_positive"] < 0.7 for row in result["profiles"])
    assert "heatmap" in (tmp_path / "alignment.html").read_text()
    ours = lab.train("text", {"train.epochs": 1}, data=messages)["run_id"]
    assert len(lab.align(ours, name, data=messages)["layers"]) == 2
    with pytest.raises(lab.UserError, match="--data"):
        lab.align(name)


@pytest.mark.slow
def test_a_sweep_encodes_once_and_its_winner_is_served_without_the_encoders_folder(
    settings, encoded, bert, serve
):
    short = {"train.epochs": 1, "sweep.confirm_top": 0, "sweep.parallel": 1}
    sweep = lab.sweep("text-pretrained", settings | short, trials=16)
    assert sum(encoded) == 300 + 5 and len(sweep["trials"]) == 16  # and each kept model's example
    assert all(key.startswith("val/") for each in sweep["baselines"] for key in each["metrics"])
    (expected,) = lab.predict(sweep["name"], "the old dog")["predictions"]
    lab.promote(sweep["run_id"], "m")
    shutil.rmtree(bert)
    with serve(sweep) as post:
        (answer,) = post({"text": "the old dog"}).json()["predictions"]
    assert answer | {"input": "the old dog"} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("layers", [1, 2])
def test_the_top_layers_start_as_the_encoders_and_are_fine_tuned(settings, bert, encoded, layers):
    tuned = settings | {"data.encoder_layers": layers, "train.encoder_lr": 1e-3}
    setup = Setup.load(load_config("text-pretrained", tuned))
    (network := setup.task.network().eval()).load_state_dict(setup.data.start, strict=False)
    batch = setup.data.val.sample(30)
    ((states, padding),) = network.stems["text states"](batch)
    whole = FrozenEncoder(str(bert)).text_states(setup.data.cells["val"]["text"], 64)
    expected = torch.cat([torch.tensor(each) for each, _ in whole]).float()
    torch.testing.assert_close(states[~padding], expected, atol=0.02, rtol=0)

    encoded.clear()
    run = lab.train("text-pretrained", tuned)
    assert run["metrics"]["test/accuracy"] > 0.9 and sum(encoded) == 1  # the logged example
    weights = (model := lab.load(run["run_id"])).network.state_dict()
    moved = [(weights[k] - t).abs().max() for k, t in setup.data.start.items() if ".top." in k]
    assert 1e-4 < max(moved) < 0.01  # by its own rate, and not by train.lr
    assert model.explain("the old cat")["tokens"][0]["token"] in ("cat", "the", "old", "")
    with pytest.raises(lab.UserError, match="has 2 layers"):
        lab.train("text-pretrained", settings | {"data.encoder_layers": 3})


def test_autotune_takes_the_encoder_that_a_probe_finds_best_if_there_is_time(
    bert, messages, monkeypatch
):
    """The preset's encoder cannot tell a cat from a dog."""
    blind = shutil.copytree(bert, bert.with_name("blind"))
    weights = load_file(blind / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][13:15] = 0
    save_file(weights, blind / "model.safetensors", {"format": "pt"})
    others = {str(bert.with_name("gone")): 1, str(bert): 2}
    monkeypatch.setattr(built_in_task("text"), "encoders", others)
    monkeypatch.setattr("geolip_tuning.autotune.encoders.downloaded", lambda name: name)
    config = load_config("text-pretrained", {"data.source": messages, "data.encoder": blind})

    def choose(seconds, *overrides):
        monkeypatch.setattr(EncoderProbe, "seconds", lambda *_: seconds)
        return with_encoder(load_config(config, overrides), Budget("10m"))

    chosen, reason = choose(0.001)
    assert chosen.data.encoder == str(bert) and "linear probe's error" in reason
    assert choose(0.5)[0].data.encoder == str(blind)
    with pytest.raises(lab.UserError, match="larger --budget"):
        choose(5)
    with pytest.raises(lab.UserError, match=r"over autotune\.max_latency_ms"):
        choose(0.001, "autotune.max_latency_ms=0.5")
