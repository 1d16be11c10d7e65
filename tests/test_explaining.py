"""The read-out on each kind of input, and what `explain` says of it."""

import json
import random

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import geolip_lab as lab
from geolip_data.inputs import locator, whole_words
from geolip_data.portable.words import speller

READOUT = {
    "model.architecture": "readout",
    "model.n_anchors": 30,
    "model.manifold_dim": 8,
    "model.n_comp": 2,
    "train.lr": 1e-2,
    "train.batch_size": 32,
    "train.epochs": 6,
}


def load(preset, data, changes=()):
    run = lab.train(preset, READOUT | dict(changes), data=data)
    return lab.load(run["run_id"]), run


def total(result):
    return result["bias"] + sum(each["contribution"] for each in result["evidence"])


@pytest.mark.slow
def test_the_planted_word_is_the_top_evidence_and_an_anchor_stands_for_it(
    home, messages, geolip, tmp_path
):
    model, run = load("text", messages)
    assert run["metrics"]["test/accuracy"] == 1
    for text, word in [("the old Cat sleeps by the <b>pond", "Cat"), ("red tree, dog runs", "dog")]:
        result = model.explain(text)
        assert result["evidence"][0]["token"] == result["tokens"][0]["token"] == word
        assert text[slice(*result["evidence"][0]["span"])] == word
        sizes = [each["contribution"] for each in result["evidence"]]
        assert sizes == sorted(sizes, reverse=True)
        assert total(result) == pytest.approx(result["logit"], abs=1e-4)
        assert "<mark" in result._repr_html_() and "<b>" not in result._repr_html_()
    other = model.explain(text, label="feline")
    logits = torch.tensor([result["logit"], other["logit"]])
    assert logits.softmax(0)[0].item() == pytest.approx(result["probability"], abs=1e-5)
    assert result["bias"] == pytest.approx(model.network.head.bias[0].item())

    anchors = model.explain()["anchors"]
    assert sorted(each["anchor"] for each in anchors) == [*range(30)]
    first = anchors[0]
    word = first["examples"][0]
    assert (word["token"], first["classes"]) in [("cat", ["feline"]), ("dog", ["canine"])]
    assert word["input"][slice(*word["span"])] == word["token"]
    assert max(each["share"] for each in anchors) > 0.3 > min(each["share"] for each in anchors)
    assert model.explain(anchor=first["anchor"])["anchors"] == [first]

    printed = geolip("explain", run["run_id"], text, "--json", "--output", tmp_path).stdout
    assert json.loads(printed) == result | {"page": str(tmp_path / "explanation.html")}
    for arguments, message in [
        ({"anchor": 30}, "from 0 to 29"),
        ({"input": text, "label": "bird"}, "no label 'bird'"),
        ({"input": messages}, "300 rows"),
        ({"input": messages, "row": 301}, "300 rows"),
        ({"input": " "}, "should be some text"),
    ]:
        with pytest.raises(lab.UserError, match=message):
            model.explain(**arguments)
    assert model.explain(messages, row=2)["label"] == "canine"
    assert model.explain([text]) == result
    assert lab.align(model, model)["layers"][0]["explained"] == pytest.approx(1)
    assert len(lab.align(model, data=messages)["profiles"]) == 1
    messages.unlink()
    with pytest.raises(lab.UserError, match="training rows"):
        model.explain()


def test_the_planted_patch_is_the_top_evidence(home):
    rng = np.random.default_rng(0)

    def picture(label, row, column):
        pixels = rng.integers(0, 80, (16, 24, 3), dtype=np.uint8)
        pixels[8 * row + 2 : 8 * row + 6, 8 * column + 2 : 8 * column + 6, label] = 255
        return Image.fromarray(pixels)

    labels = [0, 1, 2] * 80
    pictures = [picture(label, *rng.integers((2, 3))) for label in labels]
    stem = {
        "stem.patch": 8,
        "stem.width": 8,
        "stem.rank": 2,
        "data.shift": 0,
        "data.flip": False,
        "data.image_size": None,
    }
    model, _ = load("images", (pictures, [f"c{n}" for n in labels]), changes=stem)
    for label, row, column in [(0, 0, 2), (1, 1, 0), (2, 1, 1)]:
        result = model.explain(picture(label, row, column))
        assert result["label"] == f"c{label}"
        assert result["evidence"][0]["box"] == [8 * column, 8 * row, 8 * column + 8, 8 * row + 8]
        assert result["tokens"][0]["token"] == f"row {row + 1}, column {column + 1}"
    assert "data:image" in result._repr_html_() and "data:image" in model.explain()._repr_html_()


@pytest.mark.parametrize(
    ("columns", "target", "changes"),
    [
        (["size", "colour", "day"], "price", {}),
        (["note", "size", "colour"], "tags", {"model.architecture": "plain"}),
        (["note"], "tags", {"model.architecture": "geometric", "loss.bridge": 0.1}),
        (["note"], "price", {"loss.spread": 0.1, "loss.cv": 0.1, "train.balancer": True}),
    ],
)
def test_the_evidence_sums_to_the_answer_for_any_inputs_and_target(home, columns, target, changes):
    rng = random.Random(0)
    rows = [
        {
            "size": (size := rng.uniform(0, 9)),
            "colour": (colour := rng.choice(["red", "blue"])),
            "day": f"2024-0{rng.randint(1, 9)}-1{rng.randint(0, 9)}",
            "note": f"a {colour} thing of size {size:.0f} for shelf {n}",
            "price": 100 + 10 * size + 50 * (colour == "red"),
            "tags": ";".join([colour, *["big"] * (size > 5)]),
        }
        for n in range(200)
    ]
    frame = pl.DataFrame(rows).select(*columns, target)
    changes = changes | {"data.label_column": target, "model.pooling": "readout"}
    model, run = load("table", frame, changes=changes)
    assert run["metrics"].get("test/r2", run["metrics"].get("test/micro_f1")) > 0.6
    result = model.explain(frame, row=3)
    assert total(result) == pytest.approx(result.get("logit", result.get("value")), abs=1e-3)
    if target == "tags":
        chance = torch.tensor(result["logit"]).sigmoid().item()
        assert chance == pytest.approx(max(result["probabilities"].values()), abs=1e-5)
    names = {each["token"] for each in result["evidence"]}
    assert (f"colour = {rows[2]['colour']}" in names) == ("colour" in columns)
    assert any(each["anchor"] is None for each in result["evidence"]) == (len(columns) > 1)
    assert len(model.explain()["anchors"]) == 30


@pytest.mark.parametrize("columns", [["note"], ["note", "reply"]])
def test_the_linear_model_beside_a_read_out_explains_itself_by_word(home, columns):
    rng = random.Random(0)
    notes = [f"the receipt for trip {n} is {rng.choice(['lost', 'here'])}" for n in range(200)]
    rows = {"note": notes, "reply": [f"the answer to mail {n}" for n in range(200)]}
    frame = pl.DataFrame({name: rows[name] for name in columns}).with_columns(
        size=pl.Series([rng.random() for _ in notes]), label=pl.col("note").str.ends_with("lost")
    )
    model, _ = load("table", frame, changes={"model.pooling": "readout", "train.epochs": 1})
    row = {"note": "Lost, the receipt is lost", "reply": "", "size": 0.5}
    result = model.explain([{name: row[name] for name in [*columns, "size"]}])
    assert [each["token"] for each in result["tokens"][:2]] in (["Lost", "lost"], ["lost", "Lost"])
    assert total(result) == pytest.approx(result["logit"], abs=1e-3)


def test_the_threshold_decides_which_labels_are_given_and_scored(home):
    frame = pl.DataFrame({"text": [f"item {n}" for n in range(200)], "labels": ["a", "a;b"] * 100})
    baselines = set()
    for threshold, labels, score in [(0.02, ["a", "b"], 6 / 7), (0.98, ["a"], 0.8)]:
        model, run = load("readout", frame, {"data.threshold": threshold, "train.lr": 1e-9})
        assert model.predict(["item"])[0]["labels"] == labels
        assert run["metrics"]["test/micro_f1"] == pytest.approx(score, abs=0.04)
        baselines.add(run["baselines"][0]["metrics"]["test/micro_f1"])
    assert len(baselines) == 2
    assert lab.load(run["run_id"], {"data.threshold": 0.1}).predict(["item"])[0]["labels"] == [
        "a",
        "b",
    ]


def test_a_step_of_a_sequence_is_named(home):
    sequences = np.random.default_rng(0).normal(size=(200, 6, 3)).astype(np.float32)
    labels = np.arange(200) % 2
    sequences[np.arange(200), np.arange(200) % 6 // 2 * 2, labels] += 8
    model, _ = load("sequences", (sequences, [f"c{n}" for n in labels]))
    assert model.explain(sequences[3])["tokens"][0]["token"] == "step 3"


def test_a_transformer_shows_its_anchors_and_claims_no_evidence(home, messages):
    changes = {"model.architecture": "geometric", "model.n_layers": 2, "train.epochs": 2}
    model, _ = load("text", messages, changes=changes)
    anchors = model.explain()["anchors"]
    assert [each["layer"] for each in anchors] == [0] * 30 + [1] * 30
    assert {"cat", "dog"} <= {each["examples"][0]["token"] for each in anchors}
    assert ["feline"] in [each["classes"] for each in anchors]
    result = model.explain("the cat")
    assert result["evidence"] == [] and "readout" in result["note"] and "label" in result
    plain, _ = load("text", messages, changes={"model.architecture": "plain", "train.epochs": 1})
    with pytest.raises(lab.UserError, match="no anchors"):
        plain.explain()


def test_a_task_that_needs_positions_refuses_the_read_out():
    for key in ("model.architecture", "model.pooling"):
        with pytest.raises(lab.UserError, match=key):
            lab.train("recall", {key: "readout"})


def test_every_token_of_any_text_lies_in_its_own_word():
    rng = random.Random(0)
    parts = [
        "cat",
        "Cats",
        "won't",
        "ﬁne",
        "Straße",
        "x2",
        "12",
        "!",
        ",",
        "猫が好き",
        "ดีมาก",
        "ทำงาน",
        "谢谢……",
        "\x1f",
        " ",
        "\n",
    ]
    info = {"vocabulary": ["<pad>", "<unknown>", "cat", "won", *"atswonx12!,'"], "max_length": 8}
    for _ in range(300):
        text = "".join(rng.choices(parts, k=rng.randint(1, 9))) + " cat"
        ids, spans = speller(info)(text), locator(info)(text)
        for number, span, whole in zip(ids, spans, whole_words(text, spans), strict=True):
            assert text[span[0]] == "\x1f" or whole[0] <= span[0] < span[1] <= whole[1] <= len(text)
            assert span[1] - span[0] <= 4 or text[slice(*span)].casefold().isascii()
            assert number == 1 or info["vocabulary"][number] in text[slice(*span)].casefold()
    assert locator(info)("谢谢你……") == [
        (0, 1),
        *[(0, 2)] * 2,
        (1, 2),
        *[(1, 3)] * 2,
        (2, 3),
        *[(3, 4)] * 3,
        *[(4, 5)] * 3,
    ]
    text = "I won't repay: 猫が"
    found = whole_words(text, [(1, 5), (6, 7), (10, 13), (13, 14), (15, 16), (0, 0)])
    assert [text[a:b] for a, b in found] == ["won't", "won't", "repay", ":", "猫", ""]
