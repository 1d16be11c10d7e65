"""What is written to a real MLflow store reads back the same."""

from geolip_dashboards.queries import frames
from geolip_dashboards.queries.runs import read_history, run_tables
from geolip_experiments.config import load_config
from geolip_experiments.history import EpochMetrics
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.record import Record, RunWriter


def write(store, name, losses, state="RUNNING"):
    history = tuple(
        EpochMetrics(
            epoch,
            {"train/loss": loss, "train/initial_loss": 9, "val/loss": loss}
            | {"best/loss": min(losses[:epoch]), "geometry/cv.10": loss / 2},
            epoch,
        )
        for epoch, loss in enumerate(losses, 1)
    )
    own = {tags.KIND: "run", tags.METRIC: "loss", tags.GOAL: "min"}
    writer = RunWriter(store, store.experiment_id("geolip"))
    writer.write(Record(name, name, load_config("smoke"), own, state=state, history=history))
    return store.find(writer.run_id)


def test_a_history_comes_back_by_epoch_and_by_layer(store):
    run = write(store, "a", [3.0, 1.0, 2.0])
    assert [each.metrics["val/loss"] for each in read_history(store, run)] == [3, 1, 2]
    tables, charts, _ = run_tables(store, run, examples=True)
    assert tables["geometry"].rows() == [("cv", 10, 1, 1.5), ("cv", 10, 2, 0.5), ("cv", 10, 3, 1)]
    assert charts == [] and "confusion" not in tables  # it has no weights yet


def test_the_overview_gives_the_best_epoch_and_no_score_for_a_failure(store):
    write(store, "good", [3.0, 1.0, 2.0], "COMPLETE")
    write(store, "bad", [0.5], "FAIL")
    assert frames.overview(store).select("name", "value").rows() == [("bad", None), ("good", 1)]
