"""Small files with a planted signal or none, trained with default settings."""

import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image, ImageDraw

import geolip_lab as lab
from geolip_experiments.config import load_config
from geolip_experiments.preparation import Setup
from geolip_experiments.training.loop import Trainer

FILLER = "the a my our this order parcel account card week shop help late again today please"
SMALL = {"model.n_layers": 1, "train.epochs": 2, "data.test_fraction": 0.2}


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def save(home, tmp_path):
    def save(rows, name="rows.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        frame = pl.DataFrame(rows, infer_schema_length=None)
        {".csv": frame.write_csv, ".jsonl": frame.write_ndjson}.get(
            path.suffix, frame.write_parquet
        )(path)
        return path

    return save


def trained(preset, source, settings=()):
    """The model, and its scores on its test rows."""
    setup = Setup.load(load_config(preset, SMALL | {"data.source": source} | dict(settings)))
    list((trainer := Trainer(setup.config, setup.data)).epochs())
    model = trainer.best_model()
    return model, {
        k.removeprefix("test/"): v for k, v in model.score(setup.data.test, "test").items()
    }


def words(rng, count=6):
    return " ".join(rng.choices(FILLER.split(), k=count))


@pytest.mark.parametrize("digits", [0, 3])
def test_copies_of_rows_with_random_labels_score_near_chance(save, rng, digits):
    rows = [{name: round(rng.random(), digits) for name in "abcdefgh"} for _ in range(200)]
    rows = [row | {"label": rng.choice("xy")} for row in rows]
    setup = Setup.load(load_config("table", SMALL | {"data.source": save(rows * 5)}))
    assert len(setup.baselines) == 2
    assert all(each["metrics"]["test/accuracy"] < 0.7 for each in setup.baselines)


@pytest.mark.parametrize(
    "serial",
    [
        lambda n: 7000 + 3 * n,
        lambda n: 900 - n,
        "S-{:04}".format,
        "Sample {}".format,
        "{}A".format,
        "Lab sample number {} of 200".format,
        lambda n: 2024 + n / 1e4,
        lambda n: n // 2,
    ],
)
@pytest.mark.parametrize("copies", [0, 10, 200])
def test_a_serial_number_is_left_out_unless_it_is_asked_for(save, rng, serial, copies):
    rows = [{"tag": serial(n), "a": rng.random(), "label": "xy"[n < 100]} for n in range(200)]
    seen = lab.data(path := save(rows + rows[:copies]), ["task=table"])
    assert seen["inputs"] == {"a": "number"} and "data.columns.tag=" in seen["left_out"]["tag"]
    assert "tag" in lab.data(path, ["task=table", "data.columns.tag=category"])["inputs"]


@pytest.mark.parametrize("blank", ["absent", None, "?"])
def test_a_contests_label_is_the_column_that_its_test_file_lacks(save, rng, tmp_path, blank):
    rows = [{"id": n, "Class": rng.choice("AB"), "happy": n % 2, "age": n % 50} for n in range(80)]
    save(rows[:60], "contest/train.csv")
    test = pl.DataFrame(rows[60:]).with_columns(happy=pl.lit(blank), batch=pl.col("id") % 2)
    save(test.drop("happy") if blank == "absent" else test, "contest/test.csv")
    save(pl.DataFrame(rows[60:]).select("id", "happy"), "contest/sample_submission.csv")
    seen = lab.data(tmp_path / "contest")
    assert seen["chosen"]["label_column"] == "happy" and list(seen["inputs"]) == ["Class", "age"]
    assert sum(seen["splits"].values()) == 60


def test_amounts_and_percentages_are_learnt_from(save, rng):
    pairs = [(rng.uniform(1e3, 9e4), rng.uniform(1, 9)) for _ in range(400)]
    rows = [{"loan": f"£{a:,.2f}", "rate": f"{b:.1f} %", "label": a > 1e4 * b} for a, b in pairs]
    model, scores = trained("table", save(rows))
    assert scores["accuracy"] > 0.9
    asked = model.predict([("£80,000", "2%")]) + model.predict([(2000, 0.08)])
    assert [each["label"] for each in asked] == ["true", "false"]


def test_a_date_gives_its_weekday_and_the_latest_rows_are_held_out(save, rng):
    days = [date(2021, 1, 1) + timedelta(n) for n in range(500)]
    rows = [{"day": f"{d:%d.%m.%Y}", "target": 30 * (d.weekday() > 4) + rng.random()} for d in days]
    model, scores = trained("table", path := save(rows))
    assert scores["r2"] > 0.9
    held = Setup.load(model.config).data
    assert held.train.tensors["numbers"][:, 0].max() < held.val.tensors["numbers"][:, 0].min()
    assert held.val.tensors["numbers"][:, 0].max() < held.test.tensors["numbers"][:, 0].min()
    assert lab.data(path)["chosen"]["time_column"] == "day"

    ignored = save([row | {"x": rng.random()} for row in rows], "ignored.csv")
    assert lab.data(ignored, ["data.ignore_columns=[day]"])["chosen"]["time_column"] == "day"
    shuffled = save(rng.sample(rows, len(rows)), "shuffled.csv")
    assert "time_column" not in lab.data(shuffled)["chosen"]
    told = load_config(model.config, {"data.source": shuffled, "data.time_column": "day"})
    assert Setup.load(told).data.identity.scored_on == held.identity.scored_on


def test_infinity_ranks_above_every_finite_value(save, rng):
    values = [rng.choice([rng.random() * 10] * 9 + [np.inf]) for _ in range(300)]
    rows = [{"ratio": v, "b": rng.random(), "label": "high" if v > 6 else "low"} for v in values]
    model, scores = trained("table", save(rows))
    finite, infinite, negative = model.predict([(9.9, 0.5), ("inf", 0.5), (-np.inf, 0.5)])
    assert scores["accuracy"] > 0.9 and negative["label"] == "low"
    assert infinite["label"] == "high" and infinite["probability"] >= finite["probability"]


def test_counts_are_never_classes_in_silence_and_class_numbers_are(save):
    numbers = np.random.default_rng(0)
    size = numbers.uniform(0, 25, 600)
    with pytest.raises(lab.UserError, match=r"data\.target"):
        lab.data(save({"size": size, "target": numbers.poisson(size)}))
    assert lab.data(save({"size": size, "label": np.arange(600) % 77}))["target"] == "class"


def test_booleans_mean_the_same_however_they_are_written(save, rng):
    flags = [(rng.random() < 0.5, rng.random() < 0.5) for _ in range(200)]
    rows = [{"late": str(a), "new": str(b), "label": "leaves" if a else "stays"} for a, b in flags]
    model, scores = trained("table", save(rows))
    asked = model.read_inputs([save({"late": [0, 1], "new": [1, 0]}, "new.csv")])
    answers = model.predict([*(row for _, row in asked), ("no", "y"), (True, False)])
    assert [each["label"] for each in answers] == ["stays", "leaves"] * 2
    assert scores["accuracy"] == 1


def test_a_registered_model_takes_its_own_file_from_pandas_in_any_types(save, rng, store):
    import mlflow

    rows = [
        {"rooms": n % 5, "kind": "ab"[n % 2], "note": words(rng), "label": "xy"[n % 5 > 2]}
        for n in range(100)
    ]
    lab.promote(lab.train("table", SMALL, data=(path := save(rows)))["run_id"], "m")
    served = mlflow.pyfunc.load_model(lab.export("models:/m/1", path.with_name("m"))["path"])
    frame = pd.read_csv(path)
    for changed in (
        frame,
        frame.astype({"kind": "category", "rooms": "Int64"}),
        frame.astype({"rooms": "float32"}).assign(note=np.nan),
    ):
        assert served.predict(changed)["label"].tolist() == frame["label"].tolist()


def test_letter_case_tells_codes_apart_and_a_rare_slip_is_merged(save, rng):
    def classes(labels):
        return lab.data(save([{"x": rng.random(), "label": each} for each in labels]))["classes"]

    assert classes(["AA", "Aa", "aa"] * 30) == ["AA", "Aa", "aa"]
    assert classes(["spam", "ham"] * 40 + ["Spam"]) == ["ham", "spam"]
    assert classes(["NA", "EMEA", "APAC"] * 30) == ["APAC", "EMEA", "NA"]


def test_texts_pictures_vectors_dates_and_prices_of_one_file_are_all_used(save, rng, tmp_path):
    (tmp_path / "photos").mkdir()
    rows = []
    for n in range(700):
        text, title, picture, vector, price, day = bits = rng.choices([0, 1], k=6)
        pixels = np.random.default_rng(n).integers(90, size=(8, 8), dtype=np.uint8) + 150 * picture
        Image.fromarray(pixels).save(tmp_path / f"photos/{n}.png")
        rows.append(
            {
                "body": f"{words(rng)} {['calm', 'angry'][text]}",
                "title": f"{['news', 'alert'][title]} {words(rng, 4)}",
                "photo": f"photos/{n}.png",
                "embedding": str([round(vector + rng.gauss(0, 0.1), 3), round(rng.random(), 3)]),
                "price": f"${1000 * price + rng.uniform(1, 99):,.2f}",
                "day": str(date(2024, 1, 1) + timedelta(7 * rng.randrange(50) + 5 * day)),
                "target": sum(bits) + 0.1 * rng.random(),
            }
        )
    model, scores = trained("text", path := save(rows))
    assert scores["r2"] > 0.93  # without any one of the six, it is at most 0.84
    kinds = ["text", "text", "image", "vector", "number", "date"]
    assert list(lab.data(path)["inputs"].values()) == kinds
    answers = model.predict([row for _, row in model.read_inputs([path])][:20])
    assert [a["value"] for a in answers] == pytest.approx([r["target"] for r in rows[:20]], abs=1)


@pytest.mark.parametrize("form", [";", "|", ", ", "list.jsonl", "list.parquet", "columns"])
def test_several_labels_come_in_any_form(save, rng, form):
    names, rows = ["bill", "login", "post"], []
    for _ in range(300):
        own = rng.sample(names, rng.choice([1, 1, 2, 3]))
        flags = {name: int(name in own) for name in names}
        labels = {"labels": own if "list" in form else form.join(own)}
        rows.append(
            {"text": f"{words(rng)} {' '.join(own)}"} | (flags if form == "columns" else labels)
        )
    model, scores = trained("text", save(rows, form if "list" in form else "rows.csv"))
    assert model.info["labels"] == names
    assert min(scores["micro_f1"], scores["macro_f1"], scores["map"]) > 0.95
    assert model.predict(["help post my bill"])[0]["labels"] == ["bill", "post"]


def test_a_transformer_that_has_learnt_little_does_not_hide_rare_labels(save, rng):
    tags = [[f"tag{chr(97 + n)}" for n in rng.sample(range(24), 3)] for _ in range(600)]
    rows = [{"text": f"{words(rng)} {' '.join(own)}", "labels": ";".join(own[:2])} for own in tags]
    setup = Setup.load(load_config("text", {"data.source": save(rows), "train.lr": 1e-3}))
    *_, last = Trainer(setup.config, setup.data).epochs()
    assert last.metrics["val/micro_f1"] >= setup.baselines[0]["metrics"]["val/micro_f1"]


def test_lists_of_flags_are_several_labels_and_a_blank_test_file_is_no_split(save, rng, tmp_path):
    flags = np.random.default_rng(0).integers(2, size=(60, 3))
    texts = [words(rng) for _ in flags]
    seen = lab.data(save({"text": texts, "labels": flags.tolist()}, "hot.parquet"))
    assert sum(np.array([*each.values()]) for each in seen["counts"].values()).tolist() == [
        *flags.sum(0)
    ]

    columns = dict(zip("abc", flags.T, strict=True))
    save({"text": texts} | columns, "contest/train.csv")
    save(
        {"text": [words(rng) for _ in flags]} | dict.fromkeys(columns, [None] * 60),
        "contest/test.csv",
    )
    assert sum(lab.data(tmp_path / "contest")["splits"].values()) == 60

    numbers = [",".join(map(str, rng.sample(range(9), rng.choice([1, 2])))) for _ in flags]
    with pytest.raises(lab.UserError, match=r"data\.target=labels"):
        lab.data(save({"text": texts, "labels": numbers}))


def test_two_texts_are_read_as_a_pair(save, rng):
    topics, rows = [f"topic{chr(97 + n)}" for n in range(8)], []
    for _ in range(500):
        one, other = rng.sample(topics, 2)
        other = rng.choice([one, other])
        rows.append({"a": f"{words(rng, 3)} {one}", "b": f"{other} {words(rng, 3)}"})
        rows[-1]["label"] = "same" if one == other else "different"
    assert trained("text", save(rows))[1]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("cues", "filler", "before"),
    [
        (("error 404", "error 500"), FILLER.replace(" ", " |").split("|"), 5),
        (("refund", "upgrade"), FILLER.replace(" ", " |").split("|"), 300),
        (("คืนเงิน", "จัดส่ง"), ["วันนี้", "ลูกค้า", "ต้องการ", "ครับ", "สินค้า"], 8),
        (("退款", "发货"), ["今天", "客户", "需要", "谢谢", "商品"], 8),
    ],
    ids=["digits", "long", "thai", "chinese"],
)
def test_the_last_words_count_in_any_script(save, rng, cues, filler, before):
    texts = ("".join(rng.choices(filler, k=before)) + " " * cues[0].isascii() for _ in range(200))
    rows = [{"text": text + cues[n % 2], "label": "xy"[n % 2]} for n, text in enumerate(texts)]
    assert trained("text", save(rows))[1]["accuracy"] > 0.95


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_shapes_of_any_colour_show_on_a_clear_ground_in_an_archives_own_folder(
    home, tmp_path, rng, mode
):
    for n in range(120):
        image, at = Image.new("RGBA", (16, 16), (255, 255, 255, 0)), rng.randrange(5, 10)
        box = (n % 3, at, 15 - n % 5, at + 2) if n % 2 else (at, n % 3, at + 2, 15 - n % 5)
        ImageDraw.Draw(image).rectangle(box, rng.choice(["white", "black"]))
        (folder := tmp_path / "icons/icons" / ["down", "across"][n % 2]).mkdir(0o777, True, True)
        image.convert(mode).save(folder / f"{n}.png")
    setup = Setup.load(load_config("images", SMALL | {"data.source": tmp_path / "icons"}))
    assert setup.data.info["classes"] == ["across", "down"]
    assert setup.baselines[0]["metrics"]["test/accuracy"] > 0.9


def test_a_column_of_new_categories_is_refused_and_a_few_raise_novelty(save, rng):
    rows = [
        {"plan": f"plan{n % 3}", "x": rng.random(), "label": "xy"[n % 3 > 0]} for n in range(90)
    ]
    model, _ = trained("table", save(rows))
    with pytest.raises(lab.UserError, match="'plan' has only categories that training lacked"):
        model.predict([("0", 0.5), ("1", 0.5), ("2", 0.5)])
    known, new = model.predict([("plan1", 0.5), ("gold", 0.5)])
    assert new["novelty"] > known["novelty"] + 0.5


def claims(rng, count=300):
    return [
        {
            "claim id": f"EX-{n}",
            "category": rng.choice(["hotel", "meals"]),
            "comment": f"the receipt for trip {n} is {(state := rng.choice(['lost', 'here']))}",
            "decision": "rejected" if state == "lost" else "approved",
        }
        for n in range(count)
    ]


def test_a_column_named_category_is_the_label_only_without_a_rival(save, rng):
    with pytest.raises(lab.UserError, match=r"could be any of .*'category'.*'decision'"):
        lab.data(path := save(rows := claims(rng)))
    found = lab.data(path, ["data.label_column=decision", "data.ignore_columns=category"])
    assert list(found["inputs"]) == ["comment"]
    assert "set 'data.columns.claim id=category'." in found["left_out"]["claim id"]
    alone = save([{k: row[k] for k in ("category", "comment")} for row in rows], "alone.csv")
    assert lab.data(alone)["chosen"]["label_column"] == "category"


@pytest.mark.parametrize("preset", ["table", "text"])
def test_the_doctor_says_when_only_the_linear_model_has_learnt(home, save, rng, preset):
    settings = {"data.label_column": "decision", "train.lr": 1e-6, "train.epochs": 3}
    run = lab.train(preset, settings, data=save(claims(rng)))
    assert run["metrics"]["val/accuracy"] == 1
    assert "underfitting" in [each["rule"] for each in lab.doctor(run["run_id"])["findings"]]
    with pytest.raises(lab.UserError, match="reads a table with 'category', 'comment'"):
        lab.predict(run["run_id"], ["the receipt is lost"])
