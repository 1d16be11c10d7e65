"""What a report and a comparison say, which needs no browser to read."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_diabetes, load_wine

import geolip_lab as lab

TICKETS = Path(__file__).parents[1] / "docs/data/tickets.csv"
TINY = {"data.limit": 64}


@pytest.fixture
def read(home, tmp_path):
    def words(source, **options):
        html = Path(lab.report(source, tmp_path / "report.html", **options)["path"]).read_text()
        words.html = html
        return unescape(re.sub(r"(?s)<script.*?</script>|<style.*?</style>|<[^>]*>", " ", html))

    return words


@pytest.fixture
def diabetes():
    return load_diabetes(as_frame=True).frame.rename(columns={"target": "progress"})


def test_a_classifiers_report_has_its_worst_mistakes_unless_asked_not_to(read):
    rows = pl.read_csv(TICKETS).unique("text", maintain_order=True)
    wrong = rows[200::9].with_columns(text="Quokka " + pl.col("text"), label=pl.lit("login"))
    data = {"train": rows[:200], "val": pl.concat([rows[201::3], wrong])}
    run_id = lab.train("text", {"predictor": "linear"}, data=data)["run_id"]
    tables, text = lab.tables(run_id), read(run_id)
    worst = tables["mistakes"].filter(pl.col("input").str.starts_with("Quokka")).row(0, named=True)
    assert worst["true"] == "login" != worst["predicted"]
    assert worst["predicted"] == lab.load(run_id).predict([worst["input"]])[0]["label"]
    assert worst["input"] in text and "macro_f1" in text
    assert f"{tables['confusion']['count'].sum()} validation rows" in text
    assert "Commonest confusions" in read(run_id, examples=False) and "Quokka" not in read.html


def test_a_mistakes_fields_are_written_as_an_explanation_writes_them(home):
    rows = [(n % 2 == 0, f"{1900 + n * 7 % 120}-03-15", "abc"[n // 3 % 3]) for n in range(120)]
    data = pl.DataFrame(rows, ["member", "day", "label"], orient="row")
    run_id = lab.train("table", {"predictor": "linear"}, data=data)["run_id"]
    first = lab.tables(run_id)["mistakes"]["input"][0]
    assert re.fullmatch(r"member: (true|false); day: \d{4}-03-15", first)


def test_of_many_classes_the_commonest_confusions_are_named_in_full(read):
    names = [f"a class with the rather long name {number:02}" for number in range(20)]
    codes = np.arange(1200) % 20
    places = np.where(codes == 19, 18, codes) + np.random.default_rng(0).normal(0, 0.01, 1200)
    rows = pl.DataFrame({"place": places, "label": np.array(names)[codes]})
    text = read(lab.train("table", {"predictor": "boosting"}, data=rows)["run_id"])
    confusions = text.partition("Commonest confusions")[2].partition("Worst mistakes")[0]
    assert names[18] in confusions and names[19] in confusions
    assert re.search(r"These are \d+ of its \d+ mistakes", confusions)


@pytest.mark.slow
def test_a_regression_with_folds_is_shown_by_its_out_of_fold_predictions(read, diabetes):
    settings = {"data.label_column": "progress", "data.folds": 3, "train.steps": 10}
    run = lab.train("table", settings, data=diabetes)
    points, text = lab.tables(run["run_id"])["predictions"], read(run["run_id"])
    rmse = ((points["true"] - points["predicted"]) ** 2).mean() ** 0.5
    assert rmse == pytest.approx(run["metrics"]["val/rmse"], rel=0.01)
    for part in ("rmse", "r2", "It predicts progress", "out-of-fold", "Worst mistakes", "bmi: "):
        assert part in text
    assert "not at hand" not in text


def test_unused_anchors_are_named(read):
    run_id = lab.train("smoke", TINY | {"model.n_anchors": 64, "model.manifold_dim": 8})["run_id"]
    unused = lab.tables(run_id)["anchor_use"].filter(share=0)["anchor"]
    assert f"unused, and left white: in layer 0, {unused[0]}, {unused[1]}" in read(run_id)


def test_a_comparison_has_a_verdict_on_a_metric_that_both_have(read, diabetes):
    settings = {"data.label_column": "progress", "train.steps": 10}
    first, second = (
        lab.train("table", settings | own, data=diabetes)
        for own in (
            {"name": "one", "train.metric": "val/rmse"},
            {"name": "two", "train.metric": "val/spearman", "predictor": "boosting"},
        )
    )
    (verdict,) = lab.compare("one", "two")["summary"]
    gap = abs(first["metrics"]["val/rmse"] - second["metrics"]["val/rmse"])
    assert f"by {gap:.4f}, with a val/rmse" in verdict and re.search("chance|noise", verdict)
    assert verdict in read(["one", "two"])


def test_a_comparison_says_that_a_run_failed(read):
    lab.train("smoke", TINY | {"name": "good"})
    with pytest.raises(lab.TrainingError):
        lab.train("smoke", TINY | {"name": "bad", "train.lr": 1e30})
    assert lab.compare("good", "bad")["summary"][0].startswith("bad failed. Diverged")
    assert "bad failed. Diverged" in read(["good", "bad"])


@pytest.mark.slow
def test_the_doctor_finds_no_fault_of_fit_in_a_table_that_is_learned(home):
    run = lab.train("table", {"train.steps": 60}, data=load_wine(as_frame=True).frame)
    assert run["metrics"]["val/accuracy"] > 0.9
    rules = {finding["rule"] for finding in lab.doctor(run["run_id"])["findings"]}
    assert not rules & {"overfitting", "underfitting"}


def test_a_run_has_one_verdict_wherever_it_is_shown(read, store, capsys):
    run = lab.train("smoke", TINY)
    verdict = run["summary"][0]
    description = store.find(run["run_id"]).data.tags["mlflow.note.content"].replace("\\", "")
    for shown in (
        capsys.readouterr().err,
        unescape(run._repr_html_()),
        description,
        read(run["run_id"]),
    ):
        assert verdict in " ".join(shown.split())
