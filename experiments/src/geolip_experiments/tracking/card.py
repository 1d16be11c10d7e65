"""A model card: what a model is, how it scored and how to call it, in Markdown."""

import csv
import io
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from geolip_experiments.config import READOUT_IGNORES, flatten
from geolip_experiments.history import REFITTED
from geolip_experiments.markdown import block, code, plain, table
from geolip_experiments.predictor import EXPORTED, Predictor
from geolip_experiments.privacy import from_the_data
from geolip_experiments.tracking.summary import Baseline

CARD = "README.md"
MAX_BASELINES = 8
_SETTINGS = (
    "predictor",
    *("model.architecture", "model.attention", "model.d_model", "model.n_layers"),
    *("model.n_anchors", "model.manifold_dim", "model.n_comp", "model.d_comp"),
    *("data.encoder", "train.lr", "train.batch_size", "train.steps", "seed"),
)


class Results(NamedTuple):
    """What a store knows of a model."""

    scores: dict[str, float]
    baselines: Sequence[Baseline] = ()
    reason: str = ""
    """Why its training ended before its last step, if it did."""


def model_card(model: Predictor, results: Results, uri: str, is_onnx: bool = False) -> str:
    """`uri` is what the examples load."""
    scores, baselines, reason = results
    config, task = flatten(model.config), model.task
    config["data.encoder"] = model.info.get("encoder")
    if config["model.architecture"] == "readout":  # on which these have no effect
        config |= dict.fromkeys(READOUT_IGNORES)
        config |= {"model.d_model": None} if config["data.encoder"] else {}
    if not model.is_network:
        config |= dict.fromkeys(key for key in _SETTINGS if key.startswith(("model.", "train.")))
    settings = [(key, code(config[key])) for key in _SETTINGS if config[key] is not None]
    keys = [key for key in (f"val/{task.metric}", f"test/{task.metric}") if key in scores]
    rivals = [(code(each["name"]), each["metrics"]) for each in baselines[:MAX_BASELINES]]
    rows = [
        [name, *(f"{own[key]:.4f}" if key in own else "" for key in keys)]
        for name, own in [("**This model**", scores), *rivals]
    ]
    classes = (
        f" It tells {len(names):,} classes apart." if (names := model.info.get("classes")) else ""
    )
    specs = model.info.get("predictor", {}).get("members", ())
    members = [(code(each["kind"]), f"{each.get('share', 1):.0%}") for each in specs]
    is_export = EXPORTED in model.info
    source = "" if is_export else f", trained on {code(Path(config['data.source']).name)}"
    parts = [
        f"A model of {model.parameters:,} parameters for the task {code(config['task'])}"
        f"{source}.{classes}",
        f"**Its training was cut short.** {plain(reason)}" if reason else "",
        "### Scores" if keys else "",
        table(["", *keys], rows) if keys else "",
        REFITTED if keys and (config["data.refit"] or config["data.folds"]) else "",
        *(["### Members", table(["Kind", "Share"], members)] if len(members) > 1 else []),
        "### Use",
        *_use(model, uri, is_onnx),
        *(_privacy(model) if is_export else ()),
        "### Settings",
        table(["Setting", "Value"], settings),
        f"The model's `{'model.json' if is_onnx else 'artifacts/config.yaml'}` has them all. "
        "It was trained with GeoLIP Lab. The Geometric Transformer is AbstractPhil's design.",
    ]
    return "\n\n".join(filter(None, parts))


def readme(card: str, is_onnx: bool = False) -> str:
    """With what the Hugging Face Hub reads at the top of one."""
    library = "onnx" if is_onnx else "mlflow"
    return f"---\nlibrary_name: {library}\ntags:\n- geolip\n---\n\n# A GeoLIP model\n\n{card}\n"


def _use(model: Predictor, uri: str, is_onnx: bool) -> list[str]:
    """The examples are made up, and run as they stand unless they need a file of the user's."""
    columns, example = model.task.columns, model.task.example()
    setup, given = "", "YOUR_FILE"
    if isinstance(example, str):
        given = shlex.quote(example)
    elif ":" not in model.config.task and "binary" not in columns.values():
        rows = [list(columns), example if len(columns) > 1 else [example]]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        if len(text.getvalue()) < 2000:
            setup, given = f"printf %s {shlex.quote(text.getvalue())} > rows.csv\n", "rows.csv"
    names = ", ".join(map(code, list(columns)[:50])) + " and more" * (len(columns) > 50)
    if is_onnx:
        python = "from predict import predict\n\npredict(inputs, top_k=3)"
        return [
            "Run this in the model's folder:",
            block("sh", f"pip install -r requirements.txt\n{setup}python predict.py {given}"),
            f"In Python, give a list of inputs. A row is a dict with {names}.",
            block("python", python if "classes" in model.info else python.replace(", top_k=3", "")),
        ]
    python = f'import mlflow\n\nmodel = mlflow.pyfunc.load_model("{uri}")\n'
    return [
        "Run this in the model's folder:" * (uri == "."),
        block("sh", f"{setup}geolip predict {shlex.quote(uri + '/' * (uri == '.'))} {given}"),
        f"MLflow alone runs it on a pandas frame with {names}:",
        block("python", python + "model.predict(model.input_example)"),
    ]


def _privacy(model: Predictor) -> list[str]:
    return [
        "### What comes from the data",
        "\n".join(
            f"- It holds {each}." for each in from_the_data(model.info, flatten(model.config))
        ),
        "It has no list of its training rows, so an evaluation cannot leave them out.",
    ]
