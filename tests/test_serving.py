"""`mlflow models serve` gives what `geolip predict` does, for each task, from raw input."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest

import geolip_lab as lab
from geolip_data import DataError
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.variants import every_substitution
from geolip_experiments.config import load_config

pytestmark = pytest.mark.slow

SEVEN = (Path(__file__).parents[1] / "docs/images/seven.png").read_bytes()
SEQUENCE = "MSDQEAKPSTEDLGDKKEGE"


def check(post, raw, records, bad, reason):
    expected = lab.predict("models:/m@champion", raw)["predictions"]
    response = post(*records)
    assert response.status_code == 200, response.text
    for served, ours in zip(response.json()["predictions"], expected, strict=True):
        del ours["input"]
        assert served == {key: pytest.approx(value, abs=1e-4) for key, value in ours.items()}
    for request, message in ((bad, reason), ({"other": 1}, next(iter(bad)))):
        refusal = post(request)
        assert 400 <= refusal.status_code < 500 and message in refusal.json()["message"]


def test_images(serve):
    def record(content):
        return {"image": base64.b64encode(content).decode()}

    with serve(lab.train("smoke")) as post:
        check(post, [SEVEN] * 2, [record(SEVEN)] * 2, record(b"/etc/hostname"), "not an image")


def test_text(serve, messages):
    texts = ["a cat", "the old dog runs by", "42"]
    with serve(lab.train("text", {"data.source": messages})) as post:
        check(post, texts, [{"text": text} for text in texts], {"text": " "}, "should be some text")


def test_language(serve, messages, tmp_path):
    source = messages.rename(tmp_path / "corpus.txt")
    settings = {"data.source": source, "data.max_length": 64, "predict.length": 20}
    settings |= {"model.window": 8, "train.epochs": 1, "train.batch_size": 12}
    with serve(lab.train("long-text", settings)) as post:
        check(post, ["the c"], [{"prompt": "the c"}], {"prompt": "Ω"}, "training text lacks")


def test_sequences(serve, tmp_path):
    features = np.random.default_rng(0).normal(size=(100, 5, 3))
    np.savez(source := tmp_path / "a.npz", features=features, labels=features.sum((1, 2)))
    rows = [features[0].tolist(), features[1, :2].tolist()]
    with serve(lab.train("sequences", {"data.source": source, "train.epochs": 1})) as post:
        check(post, rows, [{"features": row} for row in rows], {"features": [[1.5, 2.5]]}, "3")


def test_protein(serve, tmp_path, geolip):
    try:
        Encoder(load_config("protein").data.encoder).encode("MQ", [])
    except DataError as error:
        pytest.skip(f"the encoder cannot be loaded: {error}")
    (source := tmp_path / "assays").mkdir()
    for start in range(3):
        mutants = list(every_substitution(sequence := SEQUENCE[start:]))
        rows = [f"{mutant},{ord(mutant[-1])}" for mutant in mutants]
        (source / f"p{start}.csv").write_text("\n".join(["mutant,score", *rows]))
        (source / f"p{start}.fasta").write_text(f">p{start}\n{sequence}\n")
    raw = [(SEQUENCE, "S2Y"), (SEQUENCE, "M1A:D3K")]
    records = [{"sequence": sequence, "mutant": mutant} for sequence, mutant in raw]
    with serve(lab.train("protein", {"data.source": source, "train.epochs": 1})) as post:
        check(post, raw, records, {"sequence": SEQUENCE, "mutant": "W2Y"}, "W2Y")

    arguments = ("predict", "models:/m@champion", source / "p0.fasta", "--json")
    scan = json.loads(geolip(*arguments, cwd=tmp_path).stdout)
    assert len(scan["predictions"]) == 19 * len(SEQUENCE)
    assert "S2Y: " in Path(scan["heat_map"]).read_text()
