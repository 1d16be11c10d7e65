"""A model card: what a model is, how it scored and how to call it, in Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geolip_experiments.config import flatten
from geolip_experiments.errors import redact
from geolip_experiments.tracking.baselines import Baseline

if TYPE_CHECKING:
    from geolip_experiments.predictor import Predictor

MAX_BASELINES = 8
REFITTED = "The validation score came before the model was refitted on all of its training rows."
_SETTINGS = (
    "predictor",
    *("model.architecture", "model.attention", "model.d_model", "model.n_layers"),
    *("model.n_anchors", "model.manifold_dim", "model.n_comp", "model.d_comp"),
    *("data.encoder", "train.lr", "train.batch_size", "train.steps", "train.epochs", "seed"),
)


def model_card(
    model: "Predictor", scores: Mapping[str, float], baselines: Sequence[Baseline], uri: str
) -> str:
    """`uri` is what the examples load."""
    config, task = flatten(model.config), model.task
    config["data.encoder"] = model.info.get("encoder")
    config["train.epochs"] = None if config["train.steps"] else config["train.epochs"]
    if config["model.architecture"] == "readout":  # on which these have no effect
        config |= dict.fromkeys(("model.attention", "model.n_layers", "model.d_comp"))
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
    parts = [
        f"A model of {task.count_parameters():,} parameters for the task {code(config['task'])}, "
        f"trained on {code(Path(config['data.source']).name)}.{classes}",
        "### Scores" if keys else "",
        table(["", *keys], rows) if keys else "",
        REFITTED if keys and (config["data.refit"] or config["data.folds"]) else "",
        *(["### Members", table(["Kind", "Share"], members)] if len(members) > 1 else []),
        "### Use",
        f'```sh\ngeolip predict "{uri}" INPUT\n```',
        f"Or with MLflow alone, on a pandas frame with {', '.join(map(code, task.columns))}:",
        f'```python\nmodel = mlflow.pyfunc.load_model("{uri}")\n'
        "model.predict(model.input_example)\n```",
        "### Settings",
        table(["Setting", "Value"], settings),
        "The model's `artifacts/config.yaml` has them all. It was trained with GeoLIP Lab. "
        "The Geometric Transformer is AbstractPhil's design.",
    ]
    return "\n\n".join(filter(None, parts))


def code(value: Any) -> str:
    """As a short span that Markdown shows letter for letter, also in a table."""
    text = f"{value:.4g}" if isinstance(value, float) else redact(str(value))
    return "`" + (re.sub(r"[`|<>\s]+", " ", text)[:160] or " ") + "`"


def table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """MLflow's UI leaves no space between columns, so each cell brings its own."""
    first, *rest = (f"| {'&emsp; | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "| :-- " * len(header) + "|", *rest])
