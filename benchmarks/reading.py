"""How reading time, and the memory of streaming, grow with ten times the data.

python -m benchmarks.reading
"""

import io
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
from geolip_data.text import load_text, read_texts
from PIL import Image

from benchmarks.timing import race
from geolip_data import load_images, load_sequences
from geolip_data.reading import Reading
from geolip_data.tables import read_table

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


def peak(source: Path, cache: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stream, source, cache).result()


def million_rows(scratch: Path) -> None:
    """With every text in quotes, and with none."""
    frame = pl.read_csv(write_text(scratch / "million", 1_000_000))
    for quotes in ("plain", "quoted"):
        path = scratch / f"{quotes}.csv"
        frame.write_csv(path, quote_style="always" if quotes == "quoted" else "necessary")
        theirs, ours = race(
            [partial(pl.read_csv, path), partial(read_table, path, hints=frame.columns)], rounds=5
        )
        print(f"{quotes} CSV: polars {theirs:.3f} s, ours {ours:.3f} s, ratio {ours / theirs:.1f}")
    (whole,) = race([partial(read_texts, path, None, Reading())], rounds=1)
    print(f"with labels cleaned, repeats found and splits cut: {whole:.1f} s", flush=True)


def main(scratch: Path) -> None:
    million_rows(scratch)
    images = partial(load_images, cache=scratch)
    kinds: dict[str, tuple[Callable[[Path, int], Path], Callable[[str], object], int]] = {
        "folders": (write_folders, images, IMAGES),
        "parquet": (write_parquet, images, IMAGES),
        "sequences": (write_sequences, load_sequences, ROWS),
        "text": (write_text, load_text, ROWS),
    }
    for name, (write, load, count) in kinds.items():
        sources = [write(scratch / f"{name}{rows}", rows) for rows in (count, 10 * count)]
        few, many = race([partial(load, str(source)) for source in sources], rounds=3)
        sizes = f"{name}, {count:,} and {10 * count:,} rows"
        print(f"{sizes}: {few:.2f} and {many:.2f} s, ratio {many / few:.1f}", flush=True)
        if load is images:
            few, many = (peak(source, scratch) for source in sources)
            print(f"{sizes}, streamed: {few:.0f} and {many:.0f} MiB, ratio {many / few:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Path(directory))
