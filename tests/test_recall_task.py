"""The recall task needs the anchors' memory, and the doctor knows what is wrong with that."""

from pathlib import Path

import pytest
import torch
from benchmarks.doctor import MEMORIES, RECALL, train

import geolip_lab as lab
from geolip_experiments.analysis.doctor import diagnose
from geolip_experiments.config import load_config
from geolip_experiments.tasks import load_data, make_task

EASY = ["options.pairs=4", "options.keys=16", "options.rows=400", "model.n_anchors=32"]


def test_each_key_is_asked_about_once_and_its_value_is_the_answer():
    data = load_data(load_config("recall", EASY), Path())
    batch = next(iter(data.val.batches(50)))
    columns = (batch[name].tolist() for name in ("keys", "values", "questions", "answers"))
    for keys, values, questions, answers in zip(*columns, strict=True):
        assert len(set(keys)) == 4
        assert dict(zip(keys, values, strict=True)) == dict(zip(questions, answers, strict=True))


def test_no_chain_of_windows_reaches_the_pairs():
    config = load_config("recall", [*EASY, "model.architecture=plain", "model.n_layers=2"])
    batch = next(iter(load_data(config, Path()).val.batches(2)))
    network = make_task(config, {}).network().eval()
    assert torch.equal(network(batch), network(batch | {"values": (batch["values"] + 1) % 32}))


@pytest.mark.slow
def test_a_model_recalls_raw_pairs_and_its_report_shows_the_memory(home, tmp_path):
    run = lab.train("recall", [*EASY, "train.epochs=6"])
    assert run["metrics"]["val/accuracy"] > 0.95
    predictions = lab.load(run["run_id"]).predict(["3:7 5:1 9:30 2:4 5?", "3:7 5:1 9:30 2:4 9?"])
    assert [each["label"] for each in predictions] == ["1", "30"]
    for bad, reason in (("3:7", "Give pairs and then a key"), ("16:1 16?", "Keys are below 16")):
        with pytest.raises(lab.UserError, match=reason):
            lab.predict(run["run_id"], [bad])
    lab.report(run["run_id"], output=tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert "slot_use" in page and "How often each anchor is written to" in page


def test_more_pairs_than_keys_are_refused():
    with pytest.raises(lab.UserError, match=r"pairs \(200\) cannot exceed options\.keys"):
        load_config("recall", ["options.pairs=200"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "rule"), [("few anchors", "small_memory"), ("bunched anchors", "collapsed_memory")]
)
def test_the_doctor_tells_a_small_memory_from_a_collapsed_one_and_its_advice_helps(fault, rule):
    overrides, plant = MEMORIES[fault]
    before = train([*RECALL, *overrides], plant, "recall")
    finding, *_ = diagnose(before.config, before.history, "COMPLETE")
    assert finding.rule == rule
    after = train([*RECALL, *overrides, *finding.advice.split()], plant, "recall")
    first, second = (each.history[-1].metrics["val/accuracy"] for each in (before, after))
    assert second > first + 0.3
