"""Promoting trained models, and using them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from geolip_experiments.config import Config, Overrides
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.home import Home
from geolip_experiments.user_code.trust import vouching
from geolip_lab._explaining import anchors_of, evidence_for, one_input
from geolip_lab._notebook import shown
from geolip_lab.types import (
    Alignment,
    Evaluation,
    Explanation,
    ModelVersion,
    Prediction,
    Predictions,
    ScoredFile,
)

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from geolip_experiments.predictor import Predictor


class Model:
    """A trained model in memory, as `load` returns it."""

    def __init__(self, reference: str, trained: "Predictor") -> None:
        self._reference, self._trained = reference, trained

    def __repr__(self) -> str:
        return f"<{self.config.task} model {self._reference}>"

    @property
    def network(self) -> "nn.Module":
        """The torch module, in eval mode. A network has a `backbone` and a `head`."""
        return self._trained.network

    @property
    def config(self) -> Config:
        """Its settings, as in `model.config.model.n_anchors`."""
        return self._trained.config

    def predict(self, inputs: Any, top_k: int | None = None) -> list[Prediction]:
        """A prediction for each of `inputs`: a list of raw inputs or files, a frame or an array.

        With `top_k`, each also has `top`, the likeliest labels with their probabilities. A row of a
        file that has no answer has an `error` in its place.
        """
        trained = self._trained
        if top_k is not None:
            trained = trained.changed({"predict.top_k": top_k})
        return cast(list[Prediction], trained.answer(inputs))

    def embed(self, inputs: Any) -> "np.ndarray":
        """A float32 row for each of `inputs`: the vector from which the model's head predicts."""
        return self._trained.embed([raw for _, raw in self._trained.read_inputs(inputs)]).numpy()

    def explain(
        self,
        input: Any = None,
        *,
        anchor: int | None = None,
        row: int | None = None,
        label: str | None = None,
        output: str | Path | None = None,
    ) -> Explanation:
        """What the `anchors` stand for, or one `anchor`; or the `evidence` for one `input`.

        `row` picks one row of a file or a frame, counting from 1. `label` is the label to explain,
        by default the likeliest. A notebook draws the result, and so does a page at `output`.
        """
        if input is None and not (row is None and label is None):
            raise UserError("--row and --label are about one prediction, so give an input.")
        if input is not None and anchor is not None:
            raise UserError("Give an input or --anchor, and not both.")
        if input is None:
            result, title, drawing = anchors_of(self._trained, anchor)
        else:
            name, raw = one_input(self._trained, input, row)
            result, title, drawing = evidence_for(self._trained, raw, label)
            result = {"input": name} | result
        if output and not drawing:
            raise UserError(f"There is nothing to draw. {result['note']}")
        if output:
            from geolip_dashboards.report import explanation_page

            page = explanation_page(self._reference, title, drawing)
            result["page"] = _written(page, output, "explanation.html")
        return shown(result, drawing=drawing)


def load(model: str | Path, overrides: Overrides = (), *, trust_code: bool = False) -> Model:
    """A model by its run's id or name, its sweep's name, `models:/NAME@ALIAS` or its folder.

    `overrides` may change the `predict.*` keys, and how a table is read. Code that came with
    another person's model runs only with `trust_code`, which the store then remembers.
    """
    if isinstance(model, Path):
        model = str(model.expanduser().resolve())
    if not isinstance(model, str):
        raise UserError('Name a model as text, such as result["run_id"] or "models:/NAME@ALIAS".')
    with vouching(trust_code):
        trained = (_without_mlflow(model) or _from_store(model)).changed(overrides)
        trained.build()
        return Model(model, trained)


def _without_mlflow(reference: str) -> "Predictor | None":
    """A folder needs no store, and a version in the store's own registry is a folder."""
    from geolip_experiments.tracking import folders, local

    if folder := local.version_folder(reference):
        return folders.load_folder(folder, reference) if folder.is_dir() else None
    is_path = os.sep in reference or not Home().has_store
    return (
        folders.load_folder(reference, reference)
        if is_path and folders.is_model_folder(reference)
        else None
    )


def _from_store(reference: str) -> "Predictor":
    from geolip_experiments.tracking.models import load_model
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import find_run

    with open_store() as store:
        is_model = reference.startswith("models:") or store.is_folder(reference)
        return load_model(store, reference if is_model else find_run(store, reference).info.run_id)


def promote(
    source: str,
    model: str,
    *,
    alias: str = "champion",
    trial: int | None = None,
    force: bool = False,
) -> ModelVersion:
    """Register a run, or a sweep's winner, as a version of `model`, and give it `alias`.

    `trial` picks another trial of the sweep. Only `force` takes the alias from a version that
    scores better, or cannot be scored fairly on this model's validation rows.
    """
    from geolip_experiments.tracking import registry
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import find_run

    registry.check_names(model, alias)
    with open_store() as store:
        is_version = str(source).startswith("models:") and trial is None
        origin = store.version(source) if is_version else find_run(store, source, trial)
        version = registry.promote(store, origin, model, alias, force)
        return shown(version, store.links(*store.named(version["run_id"])))


def evaluate(
    model: str | Model, data: Any = None, overrides: Overrides = (), *, split: str = "test"
) -> Evaluation:
    """The `metrics` of a run or registered model on one split of `data`, by default its own.

    `data` is as for `train`. Its rows that the model was trained or selected on are `left_out`.
    `overrides` may change how a table is read, as `data.separator` does.
    """
    split = {"validation": "val"}.get(split, split)
    if split not in ("train", "val", "test"):
        raise UserError(f"The split is train, val or test, not {split!r}.")

    from geolip_experiments.held_out import CANNOT_CHECK, own_rows, unseen_rows
    from geolip_experiments.predictor import EXPORTED
    from geolip_experiments.tasks import store_data

    trained = _loaded(model, overrides)._trained
    source = trained.config.data.source if data is None else store_data(data)
    dataset = own_rows(trained, split) if data is None else unseen_rows(trained, source, split)
    say(f"{source}: {dataset.describe()}")
    if (rows := getattr(dataset, split)) is None:
        raise UserError(f"{source} has no {split} split that the model has not seen.")
    left_out = dataset.identity.left_out if dataset.identity else 0
    result = {"metrics": trained.score(rows, split), "rows": len(rows), "left_out": left_out}
    return shown(result | ({"note": CANNOT_CHECK} if EXPORTED in trained.info else {}))


def predict(
    model: str | Model,
    inputs: Any,
    overrides: Overrides = (),
    *,
    output: str | Path | None = None,
    force: bool = False,
) -> Predictions | ScoredFile:
    """`predictions` for `inputs`, in order: raw inputs, files, a frame or an array.

    `overrides` are as for `load`. If `output` ends in `.csv` or `.parquet`, the input's columns and
    the predictions go there, and the result has its `path`. Only `force` replaces such a file.
    A task that draws its predictions, as a protein's substitutions are drawn, does so in any other
    `output`, a file or a folder, and the path is returned as `heat_map`.
    """
    loaded = _loaded(model, overrides)
    if output and Path(output).suffix.lower() in (".csv", ".parquet"):
        from geolip_experiments.scoring import write_scored

        path = Path(output).expanduser().absolute()
        return shown(write_scored(loaded._trained, inputs, path, force))
    result: dict[str, Any] = {"predictions": loaded.predict(inputs)}
    task, answered = loaded._trained.task, [p for p in result["predictions"] if "error" not in p]
    if output and (charts := list(task.prediction_charts(answered))):
        from geolip_dashboards.report import predictions_page

        page = predictions_page(loaded._reference, charts)
        result["heat_map"] = _written(page, output, task.predictions_page)
    elif output and str(output) != ".":
        raise UserError(f"There is no chart to draw in {output}. End --output in .csv or .parquet.")
    return shown(result)


def serve(
    model: str | Model,
    overrides: Overrides = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
) -> None:
    """Answer over HTTP until interrupted, with MLflow's protocol and a page to try the model on.

    Any `host` but loopback needs a `token`, by default `$GEOLIP_TOKEN`, which clients must send.
    """
    from geolip_dashboards import serving

    def explained(trained: "Predictor", raw: Any) -> dict[str, Any]:
        result, _, drawing = evidence_for(trained, raw, None)
        return result | {"drawing": str(drawing)}

    token = token or os.environ.get("GEOLIP_TOKEN") or None
    serving.serve(_loaded(model, overrides)._trained, explained, host, port, token)


def suggest(model: str | Model, top: int = 20) -> Predictions:
    """The `top` single substitutions that a model's one assay has not measured, fittest first."""
    trained = _loaded(model)._trained
    if not (hasattr(trained.task, "unmeasured") and "assay" in trained.info):
        raise UserError(
            "Suggestions need a model of one assay: geolip train protein data.source=ASSAY.csv. "
            "For a model of several, give `geolip predict` a FASTA file."
        )
    if top < 1:
        raise UserError(f"--top is at least 1, not {top}.")
    named = trained.task.unmeasured()
    answers = zip(named, trained.predict([raw for _, raw in named]), strict=True)
    rows = [{"input": name, **answer} for (name, _), answer in answers]
    if not rows:
        say("The assay has measured every single substitution.")
    return shown({"predictions": sorted(rows, key=lambda row: -row["value"])[:top]})


def explain(
    model: str | Model,
    input: Any = None,
    overrides: Overrides = (),
    *,
    anchor: int | None = None,
    row: int | None = None,
    label: str | None = None,
    output: str | Path | None = None,
) -> Explanation:
    """`Model.explain`, for a model that is named as for `load`."""
    loaded = _loaded(model, overrides)
    return loaded.explain(input, anchor=anchor, row=row, label=label, output=output)


def align(
    a: str | Model,
    b: str | Model | None = None,
    *,
    data: str | Path | None = None,
    output: str | Path | None = None,
) -> Alignment:
    """Procrustes analysis of two models, on the validation split of the first.

    Each of the `layers` has the variance `explained` on held-out examples, and the same for
    examples `shuffled` against each other.

    With `data`, a file of texts or proteins or a folder of images, a model may be `hf:NAME`, and
    `b` may be left out. The result then has each layer's `profiles`, and all pairs of `layers`,
    beside the figures of `random` weights. `output` is a file or a folder for their `heat_map`.
    """
    from geolip_experiments.analysis.alignment import align_models
    from geolip_experiments.analysis.pretrained import HUB, profile_models

    given = [a] if b is None else [a, b]
    hub = [each for each in given if isinstance(each, str) and each.startswith(HUB)]
    models = [str(each) if each in hub else _loaded(each)._trained for each in given if b or data]
    for model in models:
        if not isinstance(model, str):
            model.check_is_network("be aligned")
    if data is None:
        if b is None or hub:
            raise UserError("Give --data: a file of texts or proteins, or a folder of images.")
        return shown(align_models(*cast(Any, models)))
    result = profile_models(models, data)
    if output and result["layers"]:
        from geolip_dashboards.report import alignment_page

        page = alignment_page(str(a), str(b), result)
        result["heat_map"] = _written(page, output, "alignment.html")
    return shown(result)


def _written(page: str, output: str | Path, name: str) -> str:
    path = Path(output).expanduser().resolve()
    path = path / name if path.is_dir() else path
    write_atomically(path, page.encode())
    return str(path)


def _loaded(model: str | Model, overrides: Overrides = ()) -> Model:
    if isinstance(model, Model):
        return Model(model._reference, model._trained.changed(overrides))
    return load(model, overrides)
