import math
import random

import pytest

import geolip_lab as lab

TINY_LM = {"model.d_model": 16, "model.n_heads": 2, "data.max_length": 16, "train.batch_size": 32}


def test_text_goes_from_a_file_to_predictions_on_raw_text(home, messages, tmp_path):
    run = lab.train("text", {"data.source": messages})
    assert run["metrics"]["test/accuracy"] == run["metrics"]["test/macro_f1"] == 1
    lab.promote(run["run_id"], "m")
    (new := tmp_path / "new.txt").write_text("dog pond\n\ncat tree\n")
    found = lab.predict("models:/m@champion", ["The CAT, unheard-of", str(new)])["predictions"]
    assert [each.get("label") for each in found] == ["feline", "canine", None, "feline"]
    assert found[1]["input"] == "dog pond"
    (new := tmp_path / "new.csv").write_text('Text\n"dog, pond"\ncat\nold cat\n')
    found = lab.predict(run["run_id"], [new])["predictions"]
    assert [each["input"] for each in found] == ["dog, pond", "cat", "old cat"]
    assert lab.evaluate(run["run_id"], messages)["rows"] < 50  # its own test split
    new.write_text("text,label\n" + "".join(f"cat {n},feline\n" for n in range(50)))
    assert lab.evaluate(run["run_id"], new)["rows"] == 50
    new.write_text("truth,guess,text\n" + "".join(f"feline,canine,cat {n}\n" for n in range(9)))
    scores = lab.evaluate(run["run_id"], new, ["data.label_column=truth"])["metrics"]
    assert scores["test/accuracy"] == 1
    with pytest.raises(lab.UserError, match="max_length cannot change"):
        lab.evaluate(run["run_id"], new, ["data.max_length=4"])
    assert lab.tables(run["run_id"])["confusion"].height == 2

    other = tmp_path / "other.csv"
    other.write_text(messages.read_text().replace("pond", "aardvark"))
    tuned = lab.train(
        "text", {"data.source": other, "train.init_from": run["run_id"], "train.lr": 1e-9}
    )
    assert tuned["metrics"]["val/accuracy"] == 1
    assert lab.align(run["run_id"], tuned["run_id"])["layers"][0]["explained"] > 0.5


@pytest.mark.slow
def test_a_language_model_continues_a_pattern(home, tmp_path, geolip):
    (source := tmp_path / "a.txt").write_text("abcdefg\n" * 3000)
    run = lab.train("shakespeare", TINY_LM | {"data.source": source})
    output = geolip("predict", run["run_id"], "abc", "predict.length=9", "predict.temperature=0")
    assert output.stdout == "abcdefg\nabcd\n"
    long, same_end = lab.load(run["run_id"]).embed(["abc" + "defg" * 4, "g" + "defg" * 4])
    assert long.shape == (16,) and (long == same_end).all()  # it reads 16 characters
    with pytest.raises(lab.UserError, match="characters that the training text lacks"):
        lab.predict(run["run_id"], ["xyz"])


def test_a_linear_model_generates_without_rereading(home, tmp_path):
    (source := tmp_path / "a.txt").write_text("abcdefg\n" * 3000)
    settings = TINY_LM | {"data.source": source, "model.window": 4, "train.epochs": 1}
    settings |= {"predict.length": 40, "predict.temperature": 0}
    model, lengths = lab.load(lab.train("long-text", settings)["run_id"]), []
    model.network.backbone.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[1]))
    assert model.predict(["abc"])[0]["value"] == "defg\nabc" * 5  # far past its context of 16
    assert lengths == [3] + [1] * 39


@pytest.mark.parametrize("attention", ["softmax", "anchor"])
def test_on_random_tokens_the_loss_stays_at_chance(home, tmp_path, attention):
    (source := tmp_path / "a.txt").write_text(
        "".join(random.Random(0).choices("abcdefgh", k=30_000))
    )
    options = {"model.svd_rank": 2, "model.alignment": "procrustes", "model.cm_gate": True}
    options["predict.length"] = 1
    if attention == "anchor":
        options |= {"model.preset": "modern", "model.attention": "anchor", "model.window": 4}
    metrics = lab.train("shakespeare", TINY_LM | options | {"data.source": source})["metrics"]
    assert metrics["val/loss"] == pytest.approx(math.log(8), abs=0.03)
    assert metrics["train/loss"] > math.log(8) - 0.03
