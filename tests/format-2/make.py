"""Made store.tar.xz and expected.json, with the second release (commit ec24672) installed.

    OMP_NUM_THREADS=1 python tests/format-2/make.py

It uses that release's internals, to stop work at a known point and to keep paths relative. Never
run it with a later one. The data is what that release read in its own way: repeated rows, a serial
number, labels in mixed case, a total, long texts, and wide, clear and broken pictures.
"""

import json
import os
import random
import shutil
import signal
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

HERE = Path(__file__).parent.resolve()
TINY = {"model.d_model": 8, "model.n_heads": 2, "model.n_layers": 1, "train.epochs": 3}
TINY |= {f"model.{key}": 4 for key in ("manifold_dim", "d_comp", "context_dim", "quat_dim")}
TINY |= {"train.batch_size": 16, "sweep.pruner": "none"}
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["the", "pond", "by", "old", "a", "404", "17"]
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
TEXTS = ["a cat by the pond", "the old " * 40 + "dog, 404"]
PHOTOS = ["photos/dark/wide/0.png", "photos/light/clear/1.png"]
ROWS = [{"serial": 1003, "size": 0.5, "colour": "RED", "price": "7.5%"}]
RUNS = {
    "text": ("text", {"data.source": "pets.csv", "data.max_length": 16}, TEXTS),
    "bert": ("text-pretrained", {"data.source": "pets.csv", "data.encoder": "tiny/bert"}, TEXTS),
    "table": ("table", {"data.source": "rows.csv"}, ROWS),
    "folds": ("table", {"data.source": "rows.csv", "data.folds": 2, "train.average": 0.5}, ROWS),
    "images": ("smoke", {"data.source": "photos", "data.image_size": 8}, PHOTOS),
    "vit": (
        "images-pretrained",
        {"data.source": "photos", "data.image_size": 8, "data.encoder": "tiny/vit"},
        PHOTOS,
    ),
    "sequences": ("sequences", {"data.source": "arrays.npz"}, [[[0.5, 1.0]] * 3]),
    "language": (
        "shakespeare",
        {"data.source": "book.txt", "data.max_length": 16, "predict.length": 5},
        ["the old"],
    ),
    "protein": (
        "protein",
        {"data.source": "assays", "data.encoder": "tiny/esm", "data.limit": 30},
        [["MQIFVK", "Q2A"]],
    ),
    "own": ("smoke", {"task": "pictures:Lines", "data.limit": 48}, [[[0.5] * 8] * 8]),
}
SWEEPS = ("text", "bert", "table", "images", "own")


def write_data():
    rng, numbers = random.Random(0), np.random.default_rng(0)
    lines = ["id,text,weight,label"]
    for n, kind in enumerate(["cat", "dog"] * 50):
        words = " ".join(rng.choices(WORDS, k=rng.choice([2, 4, 90])))
        lines.append(f"{n},{words} {kind},{n % 7},{kind.upper() if n % 3 == 0 else kind}")
    Path("pets.csv").write_text("\n".join([*lines, "100,no label,1,NA"]))

    lines = ["colour,serial,size,price,day,label"]
    for n in range(80):
        colour, size = rng.choice(["red", "Red", "blue"]), rng.gauss(0, 1)
        label = "a;b" if (size > 0) == (colour == "blue") else "a"
        row = f"{colour},{1000 + 3 * n},{size:.2f},{n % 4}.5%,{2000 + n}-01-02,{label}"
        lines += [row] * (1 + (n % 20 == 0))
    Path("rows.csv").write_text("\n".join([*lines, "Total,1,1,,,a"]))

    for folder, level in (("dark/wide", 60), ("dark/plain", 80), ("light/clear", 200)):
        Path("photos", folder).mkdir(parents=True)
        for n in range(16):
            shape = (6, 18 if "wide" in folder else 6, 4 if "clear" in folder else 3)
            pixels = numbers.integers(level - 50, level + 50, shape, dtype=np.uint8)
            Image.fromarray(pixels).save(f"photos/{folder}/{n}.png")
    Path("photos/dark/plain/broken.png").write_text("no picture")

    features = numbers.normal(size=(60, 4, 2))
    np.savez("arrays.npz", features=features, labels=features[:, 0, 0], lengths=[2, 4] * 30)
    Path("book.txt").write_text("\n".join(" ".join(rng.choices(WORDS, k=6)) for _ in range(80)))
    Path("assays").mkdir()
    for name in "abcd":
        wild = "".join(rng.choices(RESIDUES, k=12))
        changes = [f"{old}{n}{new}" for n, old in enumerate(wild, 1) for new in "AGW" if new != old]
        rows = (f"{change},{rng.random():.3f}" for change in changes + changes[:5])
        Path(f"assays/{name}.csv").write_text("\n".join(["mutant,score", *rows]))
        Path(f"assays/{name}.fasta").write_text(f">{name}\n{wild}\n")


def write_encoders():
    """Random ones, where the Hub's client would have put them."""
    import transformers as t

    folders = {}
    for name in ("bert", "vit", "esm"):
        (root := Path(f"hub/models--tiny--{name}/refs")).mkdir(parents=True)
        (root / "main").write_text("a" * 40)
        folders[name] = root.parent / "snapshots" / ("a" * 40)
    small = SMALL | {"intermediate_size": 16}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "cat", "dog", *WORDS]
    t.BertModel(t.BertConfig(vocab_size=len(words), **small)).save_pretrained(folders["bert"])
    t.BertTokenizer(vocab={w: n for n, w in enumerate(words)}).save_pretrained(folders["bert"])
    t.ViTModel(t.ViTConfig(image_size=8, patch_size=4, **small)).save_pretrained(folders["vit"])
    t.ViTImageProcessor().save_pretrained(folders["vit"])
    tokens = ["<cls>", "<pad>", "<eos>", "<unk>", *RESIDUES, "<mask>"]
    esm = t.EsmConfig(vocab_size=25, pad_token_id=1, mask_token_id=24, **small)
    t.EsmForMaskedLM(esm).save_pretrained(folders["esm"])
    (folders["esm"] / "vocab.txt").write_text("\n".join(tokens))


def interrupt_at(count):
    calls = []

    def interrupt(*arguments):
        calls.append(arguments)
        if len(calls) == count:
            signal.raise_signal(signal.SIGINT)

    return interrupt


def fill(lab):
    for name, (preset, settings, _) in RUNS.items():
        lab.train(preset, TINY | settings | {"name": name})
        with (
            patch("geolip_experiments.training.loop.Trainer.checkpoint_due", True),
            patch("geolip_experiments.run._TrackedRun._note_execution", interrupt_at(2)),
            suppress(KeyboardInterrupt),
        ):
            lab.train(preset, TINY | settings | {"name": f"{name}-stopped", "seed": 1})
    for name in ("table", "bert"):
        lab.promote(name, name)
    stop = "geolip_tuning.results.display.Display.finished"
    for name in SWEEPS:
        with patch(stop, interrupt_at(1)), suppress(KeyboardInterrupt):
            lab.sweep(RUNS[name][0], TINY | RUNS[name][1], name=f"{name}-sweep", trials=3)
    with (
        patch(stop, interrupt_at(1)),
        patch("geolip_tuning.autotune.budget.Budget.left", lambda self: 8),
        patch("geolip_tuning.autotune.schedule.Schedule.takes", lambda *_: 0),
        patch("geolip_tuning.autotune.schedule.Schedule.length", lambda *_: (6, 3)),
        suppress(KeyboardInterrupt),
    ):
        lab.autotune("pets.csv", {"data.encoder": None, "sweep.confirm_top": 0}, budget="60s")


def observe(lab):
    return {
        "tiny": TINY,
        "sweeps": SWEEPS,
        "listed": lab.runs().drop("started").to_dicts(),
        "runs": {
            name: {
                "preset": preset,
                "settings": settings,
                "inputs": inputs,
                "predictions": lab.predict(name, inputs)["predictions"],
                "test": lab.evaluate(name),
                "resumed": lab.train(resume=f"{name}-stopped")["metrics"],
            }
            for name, (preset, settings, inputs) in RUNS.items()
        },
    }


def is_kept(member):
    """A large trial is left out, as are all copies of the code but the registered versions'."""
    is_logged = "/models/m-" in member.name and not any(m in member.name for m in registered)
    is_large = "checkpoint" in member.name and member.size > 10**6
    return None if "__pycache__" in member.name or is_logged or is_large else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HF_HUB_CACHE"] = f"{folder}/hub"
        sys.path.append(folder)
        shutil.copy(HERE / "pictures.py", folder)
        import geolip_lab
        from geolip_experiments.tracking.store import open_store

        write_data()
        write_encoders()
        with patch("geolip_experiments.preparation.pinned", lambda config: config):
            fill(geolip_lab)
            with open_store() as store:
                registered = [v.source.split("/")[-2] for v in store.client.search_model_versions()]
            with tarfile.open(HERE / "store.tar.xz", "w:xz") as archive:
                for name in sorted(Path().iterdir()):
                    archive.add(name, filter=is_kept)
            (HERE / "expected.json").write_text(json.dumps(observe(geolip_lab)) + "\n")
