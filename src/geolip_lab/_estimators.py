"""The lab's models as scikit-learn estimators."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from geolip_data.core import listing
from geolip_data.memory import is_frame, save_data
from geolip_data.portable import as_cell
from geolip_experiments.config import Config, load_config, overridden
from geolip_experiments.errors import UserError
from geolip_experiments.fitting import fit_tuned, kind_of
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Supervised, as_user_error, load_data, make_task
from geolip_experiments.training.loop import Trainer
from geolip_lab._models import Model, load
from geolip_lab._training import train

TARGET = "the target"  # a column's name that no input is likely to have
BLANK = "(blank)"  # stands for an empty text, since every row needs an answer
FEWEST = 50  # rows, of which a tenth is worth holding out to choose the best epoch
KEYS = {
    **{name: f"model.{name}" for name in ("architecture", "d_model", "n_layers")},
    **{name: f"model.{name}" for name in ("n_anchors", "manifold_dim", "n_comp")},
    **{"epochs": "train.epochs", "lr": "train.lr", "batch_size": "train.batch_size"},
    **{"encoder": "data.encoder", "predictor": "predictor"},
}


class _Estimator(BaseEstimator):
    def __init__(
        self,
        config: str | Path | Mapping[str, Any] | None = None,
        *,
        predictor: str | None = None,
        architecture: str | None = None,
        d_model: int | None = None,
        n_layers: int | None = None,
        n_anchors: int | None = None,
        manifold_dim: int | None = None,
        n_comp: int | None = None,
        encoder: str | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        track: bool = False,
    ) -> None:
        self.config, self.overrides = config, overrides
        self.predictor, self.encoder = predictor, encoder
        self.architecture, self.d_model, self.n_layers = architecture, d_model, n_layers
        self.n_anchors, self.manifold_dim, self.n_comp = n_anchors, manifold_dim, n_comp
        self.epochs, self.lr, self.batch_size = epochs, lr, batch_size
        self.random_state, self.track = random_state, track

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the weights in the lab's own format, which later releases read."""
        state = dict(super().__getstate__())
        return state | ({"model_": self.model_._trained.to_bytes()} if "model_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = Model("in memory", Predictor.from_bytes(state["model_"], "The estimator"))

    def _fit(self, X: Any, y: np.ndarray, settings: dict[str, Any]) -> None:
        task, inputs = self._inputs(X, reset=True)
        check_consistent_length(inputs, y)
        if len(y) < 2:
            raise ValueError("Training needs at least 2 rows, and X has 1 sample.")
        data, settings = (inputs, y), settings | {"data.test_fraction": 0}
        if task == "table":
            data, settings["data.label_column"] = inputs.assign(**{TARGET: y}), TARGET
            numeric = inputs.select_dtypes("number").dropna(axis=1, how="all")
            settings["data.columns"] = dict.fromkeys(numeric, "number")  # none is an identifier
            settings["data.split_column"] = "none"
        try:
            config = self._config(task, settings | {"data.val_fraction": 0.1 * (len(y) >= FEWEST)})
            with torch.random.fork_rng([]):
                self.model_ = self._tracked(config, data) if self.track else _trained(config, data)
        except UserError as error:
            raise ValueError(str(error)) from None
        used = {column["name"] for column in self.model_._trained.info["columns"]}
        if task == "table" and (unused := [name for name in inputs if name not in used]):
            warnings.warn(f"The model does not use {listing(unused)}.", stacklevel=3)

    def _config(self, task: str, settings: dict[str, Any]) -> Config:
        params = self.get_params(deep=False)
        given = {key: params[name] for name, key in KEYS.items() if params[name] is not None}
        given = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        seed = params["random_state"]
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        is_encoded = "data.encoder" in (*given, *overridden(params["overrides"] or {}))
        preset = f"{task}-pretrained" if is_encoded and task in ("text", "images") else task
        own = settings | {"seed": int(seed)}
        return load_config(params["config"] or preset, own, params["overrides"] or {}, given)

    def _tracked(self, config: Config, data: Any) -> Model:
        self.run_id_ = train(config, data=data)["run_id"]
        return load(self.run_id_)

    def _inputs(self, X: Any, reset: bool) -> tuple[str, Any]:
        """The task that suits `X`, and `X` as a frame, a list of texts or an array."""
        if is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = pd.DataFrame(X) if isinstance(X, pd.DataFrame) else X.to_pandas()
            is_named = hasattr(self, "feature_names_in_")
            names = self.feature_names_in_ if is_named else [f"x{n}" for n in range(X.shape[1])]
            frame = frame.set_axis(
                [name.strip() or f"x{n}" for n, name in enumerate(names)], axis=1
            )
            spans = frame.select_dtypes("timedelta").items()
            return "table", frame.assign(**{name: c.dt.total_seconds() for name, c in spans})
        items = list(X) if len(getattr(X, "shape", ())) == 1 else X
        if isinstance(items, list | tuple) and any(isinstance(item, str) for item in items):
            return "text", [as_cell(item) or BLANK for item in items]
        if getattr(X, "ndim", 0) > 2:
            array = check_array(X, allow_nd=True)
            return "images" if array.ndim == 4 or array.dtype == np.uint8 else "sequences", array
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(array.shape[1])])
        return "table", pd.DataFrame(array, columns=names).infer_objects()

    def _predictions(self, X: Any) -> list[dict[str, Any]]:
        """No text is taken for the name of a file."""
        check_is_fitted(self)
        trained, (_, inputs) = self.model_._trained, self._inputs(X, reset=False)
        try:
            rows = (
                inputs if isinstance(inputs, list) else [r for _, r in trained.read_inputs(inputs)]
            )
            # Beside the model's own example, a fold of nothing but new categories is not refused.
            return trained.predict([*rows, trained.task.example()])[:-1]
        except UserError as error:
            raise ValueError(str(error)) from None


class GeoLIPClassifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier of arrays, frames and lists of texts.

    `config` is as for `train`, and the default is the preset that suits `X`. The other parameters
    replace its keys of the same name, and `overrides` any keys. With `track`, each fit is a run in
    the store, whose id is `run_id_`. The fitted `model_` is a `Model`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y := _column(self, y, None))
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("Training needs at least two classes, and y has one class.")
        settings = {"data.target": "class", "predict.top_k": len(self.classes_)}
        self._fit(X, np.array(self._names())[codes], settings)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each of `X`, with a column for each of `classes_`."""
        found = self._predictions(X)
        rows = ({each["label"]: each["probability"] for each in row["top"]} for row in found)
        names = self._names()
        chances = np.array([[row.get(name, 0.0) for name in names] for row in rows])
        return chances / chances.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _names(self) -> list[str]:
        """The classes' own names, unless reading them as labels could change or merge any."""
        names = list(map(str, self.classes_))
        is_plain = all(n.isascii() and n.replace("_", "").isalnum() for n in names)
        is_distinct = len({name.lower().lstrip("0") for name in names}) == len(names)
        return names if is_plain and is_distinct else [f"class {n}" for n in range(len(names))]


class GeoLIPRegressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor of arrays, frames and lists of texts.

    Its parameters are those of `GeoLIPClassifier`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self._fit(X, _column(self, y, np.float64), {"data.target": "number"})
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.array([row["value"] for row in self._predictions(X)])


def _column(estimator: BaseEstimator, y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _trained(config: Config, data: Any) -> Model:
    """Its files are all in a folder that goes when it is done."""
    if config.train.init_from or config.train.workers > 1:
        raise UserError("train.init_from and train.workers need a store. Set track=True.")
    with tempfile.TemporaryDirectory() as scratch, as_user_error():
        source = Path(scratch, save_data(data, Path(scratch)))
        config = load_config(config, {"data.source": str(source)})
        rows = load_data(config, Path(scratch))
        if not isinstance(task := make_task(config, rows.info), Supervised):
            raise UserError(
                f"An estimator learns labelled rows, and the task {config.task} does not."
            )
        if (kind := kind_of(task)) != "network":
            return Model("in memory", fit_tuned(task, rows, kind, cache=Path(scratch)))
        for _ in (trainer := Trainer(config, rows)).epochs():
            pass
        return Model("in memory", trainer.best_model())
