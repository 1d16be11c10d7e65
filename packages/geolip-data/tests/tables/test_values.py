"""Numbers, booleans and dates, in the ways that people write them."""

import csv
import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from geolip_data import DataError
from geolip_data.loading import read_source
from geolip_data.reading import Reading


@pytest.fixture
def read(tmp_path):
    def read(cells, separator=",", name="x", **settings):
        with (path := tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [(cell, n % 3, "ab"[n % 2]) for n, cell in enumerate(cells)]
            csv.writer(file, delimiter=separator).writerows([(name, "z", "label"), *rows])
        found = read_source(str(path), Reading(**settings))
        return found.info["source_table"]["inputs"].get(name), found.columns.get(name)

    return read


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


AMOUNTS = {
    "dollars": lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}",
    "sign inside": lambda v: f"${v:,.2f}",
    "accounts": lambda v: f"(${-v:,.2f})" if v < 0 else f" $ {v:,.2f} ",
    "brackets inside": lambda v: f"$({-v:,.2f})" if v < 0 else f"${v:,.2f}",
    "ringgit": lambda v: f"RM{v:,.2f}",
    "rand": lambda v: f"R {v:,.2f}",
    "pounds": lambda v: f"£{v:.2f}",
    "euros": lambda v: swapped(f"{v:,.2f}") + " €",
    "euros first": lambda v: "€ " + swapped(f"{v:,.2f}"),
    "french": lambda v: f"{v:,.2f}".replace(",", "\u202f").replace(".", ",") + "\xa0€",
    "swiss": lambda v: "CHF " + f"{v:,.2f}".replace(",", "’"),
    "reais": lambda v: "R$ " + swapped(f"{v:,.2f}"),
    "code": lambda v: f"{v:,.2f} USD",
    "kronor": lambda v: f"{v:,.2f}".replace(",", " ").replace(".", ",") + " kr",
    "minus last": lambda v: f"{abs(v):,.2f}{'-' * (v < 0)}",
    "true minus": lambda v: f"{v:+.2f}".replace("-", "−"),
    "unit": lambda v: f"{v:.2f} kg",
    "area": lambda v: f"{v:.2f} m²",
    "degrees": lambda v: f"{v:.2f}°C",
    "power": lambda v: f"{v:.9E}",
    "wide digits": lambda v: f"{v:.2f}".translate({ord("0") + n: 0xFF10 + n for n in range(10)}),
}


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("name", AMOUNTS)
def test_an_amount_is_its_number(read, name, separator):
    rng = random.Random(name)
    values = [round(rng.choice([1, 1, -1]) * 10 ** rng.uniform(-1, 7), 2) for _ in range(60)]
    kind, found = read([*map(AMOUNTS[name], values), "", "n/a"], separator)
    assert kind == "number"
    assert found.tolist() == pytest.approx([*values, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7.5%", "12%", "-0.25 %"], [0.075, 0.12, -0.0025]),
        (["7,5 %", "12 %", "0,25 %"], [0.075, 0.12, 0.0025]),
        (["%7,5", "%12", "%0,25"], [0.075, 0.12, 0.0025]),
        (["$1.2k", "$3M", "$950"], [1200, 3e6, 950]),
        (["₹12,34,567", "₹1,000", "₹12"], [1234567, 1000, 12]),
        (["¥1,200", "¥980", "¥12,000"], [1200, 980, 12000]),
        (["1.200 €", "980 €", "12.000 €"], [1200, 980, 12000]),
        (["7.450,-", "980,- ", "1.200,--"], [7450, 980, 1200]),
        (["$ -", "$ 12.50", "$ (3.00)"], [0, 12.5, -3]),
        (["(3.5)%", "2.5%", "(1%)"], [-0.035, 0.025, -0.01]),
        (["Rs 7450/-", "Rs 980/-", "Rs 12"], [7450, 980, 12]),
        (["118", "7.5k", "2M"], [118, 7500, 2e6]),
        (["1 year", "3 years", "unknown", "12 years"], [1, 3, np.nan, 12]),
        (["2024-01-01 05:30+05:30", "2023-12-31 19:00-05:00"], [1_704_067_200] * 2),
        (["08:30", "17:00:10", "00:01"], [30_600, 61_210, 60]),
        (["inf", "-Infinity", "2.5"], [np.inf, -np.inf, 2.5]),
        (["∞", "-∞", "2.5"], [np.inf, -np.inf, 2.5]),
        (["TRUE", "false", "True"], [1, 0, 1]),
        (["yes", "N", "1"], [1, 0, 1]),
        (["WAHR", "FALSCH", "WAHR"], [1, 0, 1]),
    ],
)
def test_other_forms_of_numbers_booleans_and_times(read, cells, values):
    assert read(cells * 4)[1].tolist() == pytest.approx(values * 4, 1e-9, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1,250", "3,125", "7,500"], "data.decimal"),
        (["$3.459", "$4.799", "$3.999"], "data.decimal"),
        ([f"{n * n % 97} {['kg', 'lb'][n % 2]}" for n in range(60)], "mixes"),
        ([f"2{n % 3}/0{n % 7 + 1}/{n % 28 + 1:02}" for n in range(60)], "year could come first"),
        ([f"{'$€'[n % 2]}{n}.50" for n in range(40)], "mixes"),
        ([*(f"{n}.5" for n in range(40)), "soon"], "line 42.*not a number"),
        ([f"0{n % 9 + 1}/0{n % 7 + 1}/2024" for n in range(40)], "data.day_first"),
    ],
)
def test_what_could_mean_two_things_is_refused(read, cells, cause):
    with pytest.raises(DataError, match=cause):
        read(cells)


def test_a_setting_settles_it(read):
    assert read(["1,250", "3,125"] * 2, decimal="comma")[1].tolist() == [1.25, 3.125] * 2
    assert read(["1,250", "3,125"] * 2, decimal="point")[1].tolist() == [1250, 3125] * 2
    days = [read(["01/02/1970", "01/01/1970"] * 2, day_first=each)[1][0] for each in (True, False)]
    assert days == [31 * 86_400, 86_400]


DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y", "%Y%m%d"),
    *("%-m/%-d/%Y", "%-d.%-m.%Y", "%d %B %Y", "%B %-d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%Y.%m.%d"),
    *("%A, %B %d, %Y", "%Y年%-m月%-d日", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d%b%Y"),
    *("%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S+00:00", "%d.%m.%Y %H:%M", "%b %d %Y %H:%M:%S"),
    *("%-d.%-m.%y", "%Y%m%dT%H%M%S", "%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%d %H:%M:%S,000"),
    *("%Y-%m-%d_%H-%M-%S", "%Y%m%d%H%M%S", "%d/%m/%Y %Hh%M", "%H:%M %d/%m/%Y", "Mi. %d.%m.%Y"),
    "%Y-%m-%d %H:%M:%S +0000 UTC",
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
]


@pytest.mark.parametrize("form", DATES)
def test_a_date_is_its_moment(read, form):
    rng, start = random.Random(form), datetime(1970, 1, 1)
    step = 60 if "%M" in form else 86_400
    seconds = [rng.randrange(10**9, 17 * 10**8) // step * step for _ in range(50)]
    kind, found = read([(start + timedelta(seconds=each)).strftime(form) for each in seconds])
    assert (kind, found.tolist()) == ("date", seconds)


@pytest.mark.parametrize("cells", [["45292", "45293.5"], ["1704067200", "1704196800000"]])
def test_counted_days_and_seconds_are_dates_under_a_dates_name(read, cells):
    kind, found = read(cells * 5, name="order_date")
    assert (kind, found.tolist()) == ("date", [1_704_067_200, 1_704_196_800] * 5)
    assert read(cells * 5, name="steps_per_day")[0] == "number"


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.3", "2.10.1", "1.0.11"],
        ["12A", "3C", "7F"],
        ["10-20", "20-30", "30-40"],
        ["May", "June", "March"],
    ],
)
def test_versions_seats_ranges_and_months_are_categories(read, cells):
    assert read(cells * 5)[0] == "category"
