"""What is taken out of a model before it is shared, and what still comes from its data."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from geolip_data import BUILT_IN
from geolip_data.encoders import without_paths
from geolip_experiments.archive import Tensors
from geolip_experiments.config import build, flatten
from geolip_experiments.predictor import EXPORTED, PRIVATE, Predictor
from geolip_experiments.tasks import Supervised

PATHS = ("data.source", "data.encoder", "data.fasta", "train.init_from")
LABELS = ("name", "experiment", "tags")


def without_rows(info: dict[str, Any], weights: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Without the embeddings of training rows. Novelty is then 1 less the top probability."""
    kept = {key: value for key, value in info.items() if key not in ("neighbours", "anchors")}
    return kept, {key: tensor for key, tensor in weights.items() if key != "neighbours"}


def private(model: Predictor, examples: bool) -> Predictor:
    """With what prediction needs, and the digest by which its own store finds its run. With
    `examples`, what it holds of single rows stays, but for their identities."""
    info, weights = (
        (model.info, model.weights) if examples else without_rows(model.info, model.weights)
    )
    info = {k: v for k, v in info.items() if k not in ("whole", "encoder_copy")}
    info = (
        model.task.without_unread(model.network, info)
        if isinstance(model.task, Supervised)
        else info
    )
    settings = {k: v for k, v in flatten(model.config).items() if k not in LABELS}
    settings |= {key: None for key in (*PATHS[1:], "data.sheet") if key in settings}
    if settings["data.source"] not in BUILT_IN:
        settings["data.source"] = PRIVATE
    if "encoder" in info:
        info["encoder"] = info["encoder"] if info.get("encoder_revision") else PRIVATE
        settings["data.encoder"] = info["encoder"]
    if "encoder_top" in info:
        info["encoder_top"] = without_paths(info["encoder_top"])
    if "assay" in info:
        info["assay"] = {k: v for k, v in info["assay"].items() if examples or k != "measured"}
        info["assay"]["name"] = "its assay"
    info[EXPORTED] = model.digest
    return Predictor(build(settings), info, weights, model.scores, "")


def by_name_alone(settings: Mapping[str, Any]) -> dict[str, str]:
    """The last part of each absolute path among these dotted settings, by the whole path."""
    paths = (PurePath(settings[key]) for key in PATHS if isinstance(settings.get(key), str))
    return {str(path): path.name for path in paths if path.is_absolute()}


def from_the_data(info: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """What a reader of its files could learn of its data, beside what any weights may hold."""
    features = info.get("features", ()) if "inputs" in info else ()
    categories = any(each.get("categories") for each in features if "part" not in each)
    found = {
        "the names of the columns": info.get("source_table", {}).get("columns"),
        "the names of the classes": info.get("classes") or info.get("labels"),
        "a vocabulary of characters, and of words that recur": info.get("vocabulary"),
        "hashes of the n-grams that recur": "ngrams" in info.get("inputs", ()),
        "the names of the categories that recur": categories,
        "the least, greatest and typical values of numbers": any("edges" in f for f in features),
        "the mean and spread of the target": "target_mean" in info,
        "the sequence of the wild type": "assay" in info,
        "which variants were measured": "measured" in info.get("assay", ()),
        "the embeddings of training rows, for novelty": "neighbours" in info,
        "pieces of training rows, as the anchors' examples": "anchors" in info,
        "your own code and its settings": settings.get("code") or ":" in settings["task"],
    }
    return ["the trained weights", *(what for what, is_there in found.items() if is_there)]
