from types import MappingProxyType

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file

from geolip_experiments.config import load_config
from geolip_experiments.errors import UserError
from geolip_experiments.preparation import Setup
from geolip_experiments.tracking import tags
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.recognition import recognise
from geolip_tuning.autotune.request import Request, base_config, data_name
from geolip_tuning.autotune.schedule import FEWEST_TRIALS, TRIALS, Cost, Schedule
from geolip_tuning.autotune.search import WarmStart, search_space, starts
from geolip_tuning.autotune.sizes import SIZES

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
        ({"a.npz": np.zeros((2, 3, 4)), "b.csv": ""}, "(?s)--task sequences.*--task text"),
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
        return Request(setup, None, Budget("5m"))._new_name()

    assert name() == name("train.device=cpu", "tags.owner=me", "sweep.cpus_per_trial=2")
    assert len({name(), name("sweep.max_parameters=99000"), name("data.shift=1")}) == 3


def test_a_generic_file_name_takes_its_folder():
    assert data_name(load_config("text", ["data.source=reviews/train.csv"])) == "reviews-train"


def test_budgets_are_durations():
    assert Budget(" 1H 30m").seconds == 5400
    with pytest.raises(UserError, match="--budget"):
        Budget("30")


class SteadyTimer:
    """An epoch costs in proportion to the model's size, and double with the card's geometry."""

    class sample:
        info = MappingProxyType({})

    def epoch_seconds(self, config):
        model = config.model
        return (model.d_model / 32) ** 2 * model.n_layers * (1 + (model.manifold_dim == 256))


def test_more_time_or_workers_buy_larger_and_longer_trials():
    config = load_config("sequences", {"sweep.confirm_top": 2, "sweep.control": True})
    chosen = []
    for slots, seconds in [(2, 100), (2, 300), (1, 2000), (8, 2000), (8, 10**6)]:
        schedule = Schedule(config, slots, seconds)
        _, cost = schedule.choose(list(SIZES), SteadyTimer())
        epochs = schedule.epochs(cost)
        assert schedule.takes(cost, epochs, TRIALS) <= seconds
        chosen.append(epochs * cost.start)
    assert chosen == sorted(set(chosen))
    assert cost == Cost(SIZES[-1], 1024, 2048)


def test_a_tight_budget_cuts_the_search_before_it_starves_the_trials():
    config = load_config("sequences", {"sweep.confirm_top": 2, "sweep.control": True})
    schedule, cost = Schedule(config, 2, 140), Cost(SIZES[0], 1, 1.2)
    assert schedule.epochs(cost) == config.train.epochs / 2
    assert schedule.takes(cost, 10, FEWEST_TRIALS) < 140 < schedule.takes(cost, 10, TRIALS)


def test_however_many_workers_there_are_a_trial_takes_a_tenth_of_the_budget_at_most():
    cost = Cost(SIZES[0], 5, 10)
    assert Schedule(load_config("sequences"), 64, 1000).epochs(cost) == 9


def test_a_remembered_config_is_scaled_to_the_width_and_kept_in_range():
    old = {"model.n_anchors": 1000, "model.manifold_dim": 24, "model.n_comp": 2, "model.d_comp": 8}
    memory = WarmStart("earlier", 0, old | {"model.d_model": 32, "train.lr": 0.01})
    _, remembered = starts(64, [memory, memory])
    assert remembered["model.n_anchors"] == search_space(64)["model.n_anchors"]["high"]
    assert remembered["model.manifold_dim"] == 24
    assert remembered["train.lr"] < 0.01
