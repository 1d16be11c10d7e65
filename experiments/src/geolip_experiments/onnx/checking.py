"""The check of an export: its own script must answer made-up rows as the original does."""

import json
import math
import string
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geolip_data.inputs import slots
from geolip_data.portable import lone_kind
from geolip_experiments.errors import UserError
from geolip_experiments.predictor import Predictor

ROWS = 33  # a whole batch, and one row alone
TOLERANCE = 1e-4  # of a probability, or of a number in its standard deviations
WORDS = "the a is not very good bad order money card new late why can I my you it was and café 42 ?"


def check_export(model: Predictor, folder: Path) -> float:
    """Returns the largest difference."""
    classes, columns = model.info.get("classes"), model.info["columns"]
    model = model.changed({"predict.top_k": len(classes)}) if classes else model
    with tempfile.TemporaryDirectory() as scratch:
        rows = made_up(model.info, ROWS, Path(scratch))
        (file := Path(scratch, "rows.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        lone = columns[0]["name"] if lone_kind(model.info) else None
        expected = model.predict([row[lone] if lone else row for row in rows])
        command = [sys.executable, "-B", "-E", folder / "predict.py", file, "--top-k", "1000000"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"The export does not run: {done.stderr.strip().splitlines()[-1][:400]}")
    pairs = zip(expected, json.loads(done.stdout)["predictions"], strict=True)
    worst = max(_difference(*pair, model.info.get("target_std", 1)) for pair in pairs)
    if worst > TOLERANCE:
        raise UserError(f"The export differs from the model by {worst:.2g}, so it was not written.")
    return worst


def made_up(info: dict[str, Any], count: int, folder: Path) -> list[dict[str, Any]]:
    """Rows for a model, with gaps, and with short and long texts. Images are put in `folder`."""
    draw, names = np.random.default_rng(0), [*info.get("vocabulary", ())[2:500], *WORDS.split()]

    def cell(column: dict[str, Any], row: int) -> Any:
        name, kind = column["name"], column["kind"]
        length = 3 * info.get("max_length", 8) if row == 2 else 1 + (row + 5) % 11
        if kind == "text":
            noise = "".join(draw.choice(list(string.ascii_lowercase), 7))
            return " ".join([*draw.choice(names, length), noise][: length + row % 2])
        if kind == "image":
            coarse = Image.fromarray(draw.integers(256, size=(6, 6, 3), dtype=np.uint8))
            coarse.resize((50, 40)).save(path := folder / f"{row}{slots(info)[name]}.png")
            return str(path)
        if kind == "vector":
            mean, std = (info[key + slots(info)[name]] for key in ("mean", "std"))
            return draw.normal(mean, std, (length, len(mean))).tolist()
        feature = next(each for each in info["features"] if each["name"] == name)
        if row and draw.random() < 0.1:
            return None
        if kind == "category":
            return str(draw.choice([*feature["categories"], ""])) if row != 3 else None
        if kind == "boolean":
            return bool(draw.integers(2))
        value = float(feature.get("origin", 0) + feature["mean"] + feature["std"] * draw.normal())
        if kind == "date":
            return str(date(2020, 1, 1) + timedelta(value))
        return float(np.clip(value, -(top := column.get("top", math.inf)), top))

    return [{each["name"]: cell(each, row) for each in info["columns"]} for row in range(count)]


def _difference(ours: dict[str, Any], theirs: dict[str, Any], unit: float) -> float:
    if "error" in theirs:
        raise UserError(f"The export refuses a row that the model takes: {theirs['error']}")
    if "value" in ours:
        return abs(ours["value"] - theirs["value"]) / unit
    a, b = (
        each.get("probabilities") or {one["label"]: one["probability"] for one in each["top"]}
        for each in (ours, theirs)
    )
    return max(abs(a[label] - b[label]) for label in a)
