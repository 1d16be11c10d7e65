from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file

from geolip_experiments.config import load_config
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking import tags
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.limits import Limits
from geolip_tuning.autotune.recognition import recognise
from geolip_tuning.autotune.request import Request, base_config, data_name, new_name
from geolip_tuning.autotune.schedule import EFFORTS, Cost, Schedule
from geolip_tuning.autotune.sizes import SIZES
from geolip_tuning.autotune.timing import Pace

PHOTOS = {f"{kind}/{n}.JPG": "" for kind in ("cat", "dog") for n in range(6)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pl.DataFrame(content).write_parquet(folder / name)
        elif name.endswith(".npz"):
            np.savez(folder / name, features=content)
        elif name.endswith(".safetensors"):
            save_file({"features": content}, folder / name)
        else:
            (folder / name).write_text(content, encoding="utf-8")
    return str(folder if len(files) != 1 else folder / next(iter(files)))


@pytest.mark.parametrize(
    ("files", "task"),
    [
        (PHOTOS | {"labels.csv": "a,b", "README.md": ""}, "images"),
        ({"train.parquet": {"Image": [b""], "label": [0]}, "notes.txt": ""}, "images"),
        ({"dataset_info.json": "{}", "train.parquet": {"image": [b""]}}, "images"),
        ({"a.tsv": "variant\tscore\tmutated_sequence\nQ2A\t1\tMAI"}, "protein"),
        ({"a.parquet": {"text": ["hello"], "label": [0]}}, "text"),
        ({"A.CSV": "text;label\nthe mutant A24G ninja;film"}, "text"),
        (
            {
                "train.npz": np.zeros((2, 3, 4)),
                "test.safetensors": np.zeros((2, 3, 4)),
                ".hidden.csv": "",
            },
            "sequences",
        ),
        ({"a.npz": np.zeros((2, 8, 8, 3))}, "images"),
        ({"train/a.csv": "", "train/a.fasta": ""}, "protein"),
        ({"a.csv": '\ufeffMy scan\n\n"Mutant";DMS_score\r\nA24G:T30S;1'}, "protein"),
    ],
)
def test_a_task_is_recognised(tmp_path, files, task):
    assert recognise(write(tmp_path, files)) == task


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"book.txt": "Once"}, "--task language"),
        (
            {"a.npz": np.zeros((2, 3, 4)), "b.csv": "text,label\na b,c"},
            "(?s)--task sequences.*--task text",
        ),
        ({"a.docx": ""}, "Give --task"),
        ({}, "Give --task"),
        ({"a.parquet": "not Parquet"}, "a.parquet"),
    ],
)
def test_doubt_is_put_to_the_user(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        recognise(write(tmp_path, files))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("digit", None, ()), "Did you mean digits"),
        (("digits", "image", ()), "Did you mean images"),
        (("digits", None, ["model.n_anchors=4"]), "chooses model.n_anchors"),
        (("digits", None, {"sweep": {"time": "1h"}}), "chooses sweep.time"),
    ],
)
def test_a_wrong_request_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        base_config(*arguments)


def test_a_request_resumes_on_another_device_but_not_under_another_cap():
    def name(*overrides):
        setup = Setup(base_config("digits", None, overrides), None, None, None, {tags.DATA: "a"})
        return new_name(setup, Budget("5m"))

    assert name() == name("train.device=cpu", "tags.owner=me", "sweep.cpus_per_trial=2")
    assert len({name(), name("sweep.max_parameters=99000"), name("data.shift=1")}) == 3


def test_a_generic_file_name_takes_its_folder():
    assert data_name(load_config("text", ["data.source=reviews/train.csv"])) == "reviews-train"


def test_budgets_are_durations():
    assert Budget(" 1H 30m").seconds == 5400
    with pytest.raises(UserError, match="--budget"):
        Budget("30")


def steady(size):
    """A step costs in proportion to the model's size, and double with the card's geometry."""
    step = (size[0] / 32) ** 2 * size[1] / 100
    return Cost(size, Pace(step, 5 * step), Pace(2 * step, 10 * step))


def test_more_time_or_workers_buy_larger_and_longer_trials():
    chosen = []
    for slots, seconds in [(2, 150), (2, 400), (1, 2000), (8, 2000), (8, 10**7)]:
        schedule = Schedule(slots, seconds, 1000, 3)
        cost = schedule.costs(SIZES, steady)[-1]
        length = schedule.length(cost, schedule.effort(cost))
        assert schedule.takes(cost, schedule.effort(cost), *length) <= seconds
        chosen.append(cost.start.takes(*length))
    assert chosen == sorted(set(chosen))
    assert (cost.size, length) == (SIZES[-1], (3024, 27))


def test_a_tight_budget_cuts_the_search_and_then_the_training():
    cost = steady(SIZES[0])
    schedules = [Schedule(2, seconds, 10_000, 3, 2) for seconds in (4000, 1500, 900, 100, 10)]
    assert [schedule.effort(cost) for schedule in schedules] == [*EFFORTS, None]
    assert 1000 < schedules[3].length(cost, EFFORTS[3])[0] < 2500


def test_however_many_workers_there_are_a_trial_takes_a_tenth_of_the_budget_at_most():
    cost = steady(SIZES[0])
    assert 90 < cost.card.takes(*Schedule(64, 1000, 10**5, 3).length(cost, EFFORTS[0])) < 100


def test_the_search_reads_some_of_many_rows_and_the_candidates_read_all(home, monkeypatch):
    monkeypatch.setattr("geolip_tuning.autotune.inputs.ROWS_A_SECOND", 1)
    request = Request.load("digits", None, {"data.limit": 1000}, Budget("2m"))
    assert len(request.setup.data.train) == 120 and "all of them" in request.inputs.reasons["rows"]
    data = request.candidates.setup.data
    assert (len(data.train), len(data.test)) == (1000 + 180, 180)


def test_an_ensembles_cost_counts_its_inputs_once_and_each_member(home):
    request = Request.load(
        "digits", None, {"data.limit": 100, "autotune.max_size_mb": 0.001}, Budget("2m")
    )
    (candidates := request.candidates).fit_baselines(10)
    models = [candidates.found["linear-0"].model] * 2
    limits = Limits(candidates.setup, models)
    assert limits.megabytes([0]) == len(replace(models[0], held_out=None).to_bytes()) / 1e6
    assert limits.megabytes([0, 1]) - limits.megabytes([0]) == pytest.approx(4e-6 * (65 * 10))
    assert limits.parameters([0, 1]) == 2 * 64 * 10
    assert 0 < limits.milliseconds([0]) < limits.milliseconds([0, 1])
    assert not limits.allow([0]) and "max_size_mb is 0.001, and the least is" in limits.refusal()


def test_candidates_are_kept_for_the_same_call_alone(home):
    def found(*overrides, budget="2m"):
        return Request.load(
            "digits", None, ["data.limit=100", *overrides], Budget(budget)
        ).candidates

    found().fit_baselines(10)
    assert set(found("train.device=cpu").found) == {"linear-0"}
    assert not found("model.dropout=0.4").found and not found(budget="3m").found


def test_too_few_dates_for_folds_leave_the_validation_split(home, tmp_path):
    rng = np.random.default_rng(0)
    rows = {"day": [f"2024-0{1 + n // 50}-01" for n in range(400)], "x": rng.normal(size=400)}
    source = write(tmp_path, {"rows.parquet": rows | {"label": ["a", "b"] * 200}})
    settings = {"data.time_column": "day", "train.workers": 2}
    assert Request.load(source, None, settings, Budget("2m")).candidates.trainings == 2


def test_offline_or_told_not_to_autotune_goes_on_without_an_encoder(
    home, monkeypatch, tmp_path, capsys
):
    rows = (f"a {kind} saw {n} birds,{kind}" for n in range(30) for kind in ("cat", "dog"))
    messages = write(tmp_path, {"pets.csv": "\n".join(["text,label", *rows])})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    for overrides in ([], ["data.encoder=null"]):
        request = Request.load(str(messages), None, overrides, Budget("5m"))
        assert not request.setup.task.is_encoded
        assert ("Going on without an encoder" in capsys.readouterr().err) == (not overrides)


@pytest.mark.parametrize(("held", "folds"), [(200, 1), (50, 5)])
def test_a_sources_own_validation_split_is_kept_unless_it_is_tiny(home, tmp_path, held, folds):
    rng = np.random.default_rng(0)
    files = {
        f"{name}.parquet": {"x": rng.normal(size=count), "label": ["a", "b"] * (count // 2)}
        for name, count in (("train", 300), ("validation", held))
    }
    request = Request.load(write(tmp_path / "rows", files), None, [], Budget("2m"))
    assert len(request.candidates.setup.data.folds) == folds
