"""Reports, opened from a file in a real browser."""

import io
import json
import random
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image

import geolip_lab as lab
from geolip_dashboards.queries.sweeps import sweep_tables
from geolip_dashboards.report.sweep_page import sweep_page
from geolip_tuning.results.leaderboard import Leaderboard
from geolip_tuning.results.sweep_results import SweepResults

NASTY = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
TINY = {"data.limit": 64}
SWEEP_CHARTS = {"Search history", "Importance", "Each setting", "Over seeds", "Anchors × dimension"}
SWEEP_CHARTS |= {"Compartments", "Pareto front", "Learning curves", "Geometry against score"}
RUN_CHARTS = {"Loss", "Score", "Constellation", "Confusion matrix", "Anchor use", "Anchors"}
RUN_CHARTS |= {"Nearest anchor by patch", "Embeddings", "Contributions", "Gradients"}
RUN_CHARTS |= {"Is the geometry in use?"}

CHARTS = """charts => charts.map(chart => ({
    title: chart.parentElement.querySelector("h2").textContent,
    hint: chart.parentElement.querySelector(".hint").textContent,
    marks: chart.querySelectorAll(".point, .js-line, image").length,
    titled: chart.layout.grid
        ? chart.layout.annotations.length === chart.querySelectorAll(".subplot").length
        : Boolean(chart.layout.xaxis.title.text && chart.layout.yaxis.title.text),
}))"""

# Whatever scrolls sideways, and the labels of charts that overlap or leave their section.
CROWDING = """() => {
    const found = [...document.querySelectorAll("html, section, .table")]
        .filter(each => each.scrollWidth > each.clientWidth + 1)
        .map(each => each.innerText.slice(0, 40));
    for (const chart of document.querySelectorAll(".chart")) {
        const outer = chart.parentElement.getBoundingClientRect();
        const labels = [...chart.querySelectorAll("text")].filter(each => each.textContent);
        const boxes = labels.map(each => each.getBoundingClientRect());
        boxes.forEach((a, i) => {
            const other = boxes.slice(0, i).findIndex(b =>
                Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
                Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3);
            if (other >= 0 || (a.width && (a.left < outer.left || a.right > outer.right)))
                found.push([labels[i].textContent, labels[other]?.textContent]);
        });
    }
    return found;
}"""


@pytest.fixture
def open_report(page, tmp_path):
    """Returns the titles of the charts, having checked that each is drawn and explained."""

    def visit(source, widths=(390, 768, 1280)):
        problems, path = [], lab.report(source, tmp_path / "report.html")["path"]
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
        page.goto(f"file://{path}")
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        for width in widths:
            page.set_viewport_size({"width": width, "height": 900})
            page.wait_for_function(
                "[...document.querySelectorAll('.chart')].every("
                f"c => innerWidth === {width} && c._fullLayout?.width === c.clientWidth)"
            )
            page.wait_for_timeout(300)
            assert page.evaluate(CROWDING) == [], width
        charts = page.eval_on_selector_all(".chart", CHARTS)
        assert problems == [] and page.evaluate("window.hacked") is None
        for chart in charts:
            assert chart["marks"] and chart["hint"] and chart["titled"], chart
        return {chart["title"] for chart in charts}

    return visit


@pytest.mark.slow
def test_a_sweeps_report_while_it_runs_and_when_it_is_done(
    store, ray_running, open_report, page, tmp_path
):
    single = lab.sweep("smoke", TINY, name=NASTY, trials=1)
    assert {"Search history", "Learning curves"} <= open_report(single["run_id"])
    assert "too few trials to tell" in page.inner_text("main")
    assert page.inner_text("h1") == NASTY and "Seed noise has not been measured" in page.inner_text(
        "main"
    )

    open_report(single["best"]["run_id"])
    assert "baseline" in page.inner_text("section")

    more = {"sweep.confirm_top": 1, "sweep.confirm_seeds": 2, "sweep.start": [{"train.lr": 1e30}]}
    sweep = lab.sweep("smoke", TINY | more, name=NASTY, trials=12)
    assert open_report(sweep["run_id"]) == SWEEP_CHARTS
    shares = lab.tables(sweep["run_id"])["importance"]["share"]
    assert shares.is_sorted(descending=True) and "An orange bar" in page.inner_text("main")
    answer = page.inner_text("section")
    assert sweep["verdict"] in answer and "geolip promote" in answer
    assert "Diverged" in page.inner_text("section:has(h2:text('Failures'))")
    history = page.locator("section:has(h2:text('Search history'))")
    assert {"winner", "failed"} <= set(history.locator(".legendtext").all_text_contents())
    assert all(tick.isdecimal() for tick in history.locator(".xtick").all_text_contents())
    assert page.locator("section:has(h2:text('Leaderboard')) details tr").count() in (2, 3)
    both = [sweep["run_id"], sweep["trials"][0]["run_id"]]
    assert open_report(both) == {"Learning curves", "The searches"}
    assert "Diverged" in store.download(sweep["run_id"], "report.html").decode()

    for run_id in (sweep["run_id"], sweep["trials"][-1]["run_id"]):
        store.client.set_tag(run_id, "geolip.state", "RUNNING")
    open_report(sweep["run_id"])
    assert "result so far" in page.inner_text("section")
    assert open_report(sweep["trials"][2]["run_id"]) == set()  # it diverged in its first epoch

    results = SweepResults.read(store, store.find(sweep["run_id"]))
    assert len(grown(results, store, 300)) < 15_000_000


def grown(sweep, store, count):
    """The page of a sweep with `count` trials like these, each of 100 epochs."""
    rng, tables, model = random.Random(0), sweep_tables(store, sweep), sweep.leaderboard.winner
    trials = [
        replace(
            model,
            number=number,
            value=rng.random(),
            settings=model.settings
            | {"train.lr": rng.uniform(1e-3, 1e-2), "model.n_comp": rng.randint(1, 8)},
        )
        for number in range(count)
    ]
    rows = [(number, epoch, rng.random()) for number in range(count) for epoch in range(100)]
    numbers = pl.DataFrame({"number": range(count)})
    tables["curves"] = pl.DataFrame(rows, tables["curves"].schema, orient="row")
    tables["geometry"] = numbers.join(
        tables["geometry"].filter(number=model.number).drop("number"), how="cross"
    )
    large = replace(sweep, leaderboard=Leaderboard(trials, True, None))
    return sweep_page(large, store.config_of(sweep.run), tables).encode()


@pytest.mark.slow
def test_the_report_of_a_sweep_with_only_failures(home, ray_running, open_report, page):
    with pytest.raises(lab.TrainingError):
        lab.sweep("smoke", TINY | {"train.lr": 1e30}, trials=2)
    assert open_report("smoke") == set()
    assert "nothing to promote" in page.inner_text("main") and "Diverged" in page.inner_text("main")


@pytest.mark.slow
def test_a_runs_report_keeps_class_names_as_text(home, open_report, page, tmp_path):
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue()}

    pixels = np.random.default_rng(0).integers(0, 255, (90, 10, 7, 3), dtype=np.uint8)
    labels = [NASTY, "=1+1", "<a href='https://example.org'>link</a>"] * 30
    frame = pl.DataFrame({"image": [png(each) for each in pixels], "label": labels})
    frame.write_parquet(source := tmp_path / "train.parquet")
    run = lab.train("smoke", {"data.source": source, "name": "=1+1", "tags.x": NASTY})
    assert open_report(run["run_id"]) == RUN_CHARTS
    assert page.locator("main a").count() == 0
    assert page.locator("main > section .chart").count() <= 6  # the rest is folded away
    legend = page.locator(".legendtext").all_text_contents()
    assert all(any(text.startswith(label[:12]) for text in legend) for label in labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "charts"),
    [
        ("plain", {"Loss", "Score", "Confusion matrix"}),
        ("conv", RUN_CHARTS - {"Nearest anchor by patch"}),
    ],
)
def test_other_architectures_get_the_charts_that_apply(home, open_report, architecture, charts):
    run = lab.train("smoke", TINY | {"model.architecture": architecture})
    assert open_report(run["run_id"], [1280]) == charts


@pytest.mark.slow
def test_findings_reach_the_command_the_tables_and_the_runs_page(store, geolip):
    run = lab.train("smoke", TINY | {"train.lr": 1e-4})
    finding = json.loads(geolip("doctor", run["run_id"], "--json").stdout)["findings"][0]
    assert finding["rule"] == "underfitting"
    assert finding["evidence"] in store.find(run["run_id"]).data.tags["mlflow.note.content"]
    tables = lab.tables(run["run_id"])
    assert tables["findings"].row(0, named=True) == finding
    confusion = tables["confusion"]
    right = confusion.filter(pl.col("true") == pl.col("predicted"))["count"].sum()
    assert right / confusion["count"].sum() == run["metrics"]["val/accuracy"]
    assert tables["anchor_use"]["share"].sum() == pytest.approx(1)
