"""How the time and the memory of reading grow with ten times the data.

python -m benchmarks.reading
"""

import io
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image

from benchmarks.timing import race
from geolip_data import load_images, load_sequences, load_text
from geolip_data.core import History
from geolip_data.loading import load
from geolip_data.reading import Reading

IMAGES, ROWS = 1000, 2000
STREAMED_SIDE = 128


def photos(count: int) -> list[bytes]:
    rng, files = np.random.default_rng(0), []
    for _ in range(count):
        image = Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
        image.save(file := io.BytesIO(), "JPEG", quality=95)
        files.append(file.getvalue())
    return files


def write_folders(stem: Path, count: int) -> Path:
    for number, content in enumerate(photos(count)):
        (folder := stem / str(number % 10)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(content)
    return stem


def write_parquet(stem: Path, count: int) -> Path:
    """In one row group, which is the hardest to stream."""
    frame = pl.DataFrame({"image": photos(count), "label": np.arange(count) % 10})
    frame.write_parquet(path := stem.with_suffix(".parquet"), row_group_size=count)
    return path


def write_sequences(stem: Path, count: int) -> Path:
    rng, path = np.random.default_rng(0), stem.with_suffix(".npz")
    features, lengths = rng.random((count, 32, 32), np.float32), rng.integers(1, 33, count)
    np.savez(path, features=features, labels=np.arange(count) % 10, lengths=lengths)
    return path


def write_text(stem: Path, count: int) -> Path:
    words = np.random.default_rng(0).zipf(1.3, (count, 20)) % 50_000
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    frame = pl.DataFrame({"text": texts, "label": ["yes", "no"] * (count // 2)})
    frame.write_csv(path := stem.with_suffix(".csv"))
    return path


def write_table(stem: Path, count: int) -> Path:
    """With an identifier, amounts, percentages, dates, booleans, categories and numbers."""
    rng = np.random.default_rng(0)
    columns = {
        "id": np.arange(count),
        "price": [f"${each:,.2f}" for each in rng.lognormal(7, 1, count)],
        "rate": [f"{each:.1%}" for each in rng.random(count)],
        "day": (np.datetime64("2020-01-01") + rng.integers(2000, size=count)).astype(str),
        "member": rng.choice(["yes", "no"], count),
        "city": [f"city {each}" for each in rng.integers(200, size=count)],
        "size": rng.normal(size=count).round(4),
        "weight": rng.normal(size=count).round(4),
        "label": rng.choice(list("abcde"), count),
    }
    pl.DataFrame(columns).write_csv(path := stem.with_suffix(".csv"))
    return path


def memory(field: str) -> float:
    """A figure of this process from Linux's /proc, in MiB."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def stream(source: Path, cache: Path) -> float:
    """The peak memory of a process that reads `source` and makes one shuffled pass."""
    data = load_images(str(source), cache=cache, image_size=STREAMED_SIDE, stream=True)
    assert data.train
    for _ in data.train.batches(64, torch.Generator()):
        pass
    return memory("VmHWM")


def split(source: Path, warm_up: Path, kind: str) -> tuple[float, float]:
    """The seconds and the MiB that it takes to read, identify and split rows for a new store."""
    load(warm_up, Reading(kind=kind), preview=True)  # which imports the libraries
    before, start = memory("VmRSS"), time.perf_counter()
    with TemporaryDirectory() as store:
        load(source, Reading(kind=kind, history=History(Path(store), True)), preview=True)
    return time.perf_counter() - start, memory("VmHWM") - before


def alone(job: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def million_rows(scratch: Path) -> None:
    for kind, write in (("text", write_text), ("table", write_table)):
        tiny, *sources = (write(scratch / f"{kind}{n}", n) for n in (1000, 100_000, 1_000_000))
        few, many = (
            np.median([alone(split, source, tiny, kind) for _ in range(3)], 0) for source in sources
        )
        for what, unit, a, b in zip(("time", "memory"), ("s", "MiB"), few, many, strict=True):
            sizes = f"{kind} {what}, 100,000 and 1,000,000 rows"
            print(f"{sizes}: {a:.2f} and {b:.2f} {unit}, ratio {b / a:.1f}", flush=True)


def main(scratch: Path) -> None:
    million_rows(scratch)
    images = partial(load_images, cache=scratch)
    kinds: dict[str, tuple[Callable[[Path, int], Path], Callable[[str], object], int]] = {
        "folders": (write_folders, images, IMAGES),
        "parquet": (write_parquet, images, IMAGES),
        "sequences": (write_sequences, load_sequences, ROWS),
        "text": (write_text, load_text, ROWS),
    }
    for name, (write, read, count) in kinds.items():
        sources = [write(scratch / f"{name}{rows}", rows) for rows in (count, 10 * count)]
        few, many = race([partial(read, str(source)) for source in sources], rounds=3)
        sizes = f"{name}, {count:,} and {10 * count:,} rows"
        print(f"{sizes}: {few:.2f} and {many:.2f} s, ratio {many / few:.1f}", flush=True)
        if read is images:
            few, many = (alone(stream, source, scratch) for source in sources)
            print(f"{sizes}, streamed: {few:.0f} and {many:.0f} MiB, ratio {many / few:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(directory))
