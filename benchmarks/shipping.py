"""What shipping a model costs: `python -m benchmarks.shipping exports MODEL FILE`, or `scoring`.

`exports` sets the ONNX export of a model against its MLflow export, on the rows of a CSV or the
images in a folder. `scoring` measures the peak memory of scoring files of two sizes.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import geolip_lab as lab
from benchmarks.reading import write_table

ROWS, STARTS = 300, 3

# Each defines `predict` for a list of dicts, in a process of its own.
LOADERS = {
    "mlflow": """
import mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(".")
predict = lambda rows: model.predict(pandas.DataFrame(rows))
""",
    "onnx": """
from predict import model, predict
""",
}
TIMING = """
import json, sys, time
from pathlib import Path
rows = json.loads(Path(sys.argv[1]).read_text())
rows = [{k: Path(v).read_bytes() if k == "image" else v for k, v in row.items()} for row in rows]
predict(rows[:1])
ready, whole, within = time.time(), [], []
for session in getattr(model, "_encoders", {}).values():
    def timed(*given, run=session.run):
        start, outputs = time.perf_counter(), run(*given)
        within.append(time.perf_counter() - start)
        return outputs
    session.run = timed
for row in rows:
    start = time.perf_counter()
    predict([row])
    whole.append(time.perf_counter() - start)
print(json.dumps([ready, whole, within]))
"""


def exports(model: str, source: Path, scratch: Path) -> None:
    columns = list(lab.load(model)._trained.task.columns)
    if source.is_dir():
        images = sorted(each for each in source.resolve().rglob("*") if each.is_file())
        rows = [{"image": str(each)} for each in images[:ROWS]]
    else:
        rows = pl.read_csv(source).select(columns).head(ROWS).to_dicts()
    (file := scratch / "rows.json").write_text(json.dumps(rows))
    found = {}
    for format, loader in LOADERS.items():
        lab.export(model, scratch / format, format=format)
        runs = [_timed(loader, scratch / format, file) for _ in range(STARTS)]
        found[format] = [statistics.median(each) for each in zip(*runs, strict=True)]
    (start, row, _), (our_start, our_row, encoder) = found["mlflow"], found["onnx"]
    print(f"cold start: {start:.2f} and {our_start:.2f} s, ratio {start / our_start:.1f}")
    print(f"one row: {1e3 * row:.2f} and {1e3 * our_row:.2f} ms, ratio {row / our_row:.1f}")
    if encoder:
        print(f"beside the encoder's {1e3 * encoder:.2f} ms: {our_row / encoder - 1:.0%} more")


def _timed(loader: str, folder: Path, rows: Path) -> tuple[float, float, float]:
    """Seconds to the first answer, and the median for a row: in all, and in an encoder."""
    start = time.time()
    output = subprocess.check_output([sys.executable, "-c", loader + TIMING, rows], cwd=folder)
    ready, whole, within = json.loads(output)
    return ready - start, statistics.median(whole), statistics.median(within or [0])


def scoring(scratch: Path) -> None:
    os.environ["GEOLIP_HOME"] = str(scratch / "store")
    settings = {"data.source": write_table(scratch / "train", 2000), "train.epochs": 1}
    run_id = lab.train("table", settings)["run_id"]
    for suffix in (".csv", ".parquet"):
        peaks = []
        for count in (100_000, 1_000_000):
            source = write_table(scratch / f"rows{count}", count)
            if suffix == ".parquet":
                pl.read_csv(source).write_parquet(source := source.with_suffix(suffix))
            output, start = scratch / f"scored{count}{suffix}", time.perf_counter()
            command = f"lab.predict({run_id!r}, {str(source)!r}, output={str(output)!r})"
            report = "from benchmarks.reading import memory; print(memory('VmHWM'))"
            program = f"import geolip_lab as lab; {command}; {report}"
            peaks.append(float(subprocess.check_output([sys.executable, "-c", program])))
            seconds = time.perf_counter() - start
            print(f"{count:,} rows of {suffix}: {peaks[-1]:.0f} MiB in {seconds:.0f} s", flush=True)
        print(f"ratio {peaks[1] / peaks[0]:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        if sys.argv[1:] == ["scoring"]:
            scoring(Path(folder))
        else:
            _, _, name, rows_at = sys.argv
            exports(name, Path(rows_at), Path(folder))
