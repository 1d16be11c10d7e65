"""Which baselines suit which inputs."""

from pathlib import Path
from typing import Any

from geolip_data import Dataset
from geolip_experiments.tasks._fitting import Baseline, Effort, Fit
from geolip_experiments.tasks._supervised.baselines import boosting, kernel, ngrams
from geolip_experiments.tasks._supervised.baselines.ensemble import assemble
from geolip_experiments.tasks._supervised.baselines.linear import fit_linear, linear_inputs
from geolip_experiments.tasks._supervised.baselines.pool import held_out_truth
from geolip_experiments.tasks._supervised.features import FieldFeatures

_FITS = {
    "boosting": boosting.fit_boosting,
    "kernel": kernel.fit_kernel,
    "ngrams": ngrams.fit_ngrams,
}


def baselines_for(info: dict[str, Any]) -> dict[str, Baseline]:
    found = {"linear": Baseline(next(iter(linear_inputs(info))))}
    if ngrams.text_columns(info):
        found["ngrams"] = Baseline("n-grams with a linear model", 2, len(ngrams.STRENGTHS))
    if "fields" in (inputs := info["inputs"]):
        name = "gradient boosting" + " on numbers and categories" * (len(inputs) > 1)
        found["boosting"] = Baseline(name, len(boosting.USUAL), boosting.VARIANTS)
    if list(inputs) == ["fields"] and FieldFeatures(info).width <= kernel.MOST_FEATURES:
        found["kernel"] = Baseline("a kernel model", 0, len(kernel.VARIANTS))
    return found


def fit_baseline(kind: str, data: Dataset, cache: Path, effort: Effort) -> Fit:
    if kind == "linear":
        member = fit_linear(data, next(iter(linear_inputs(data.info).values())), cache, effort.rows)
    else:
        member = _FITS[kind](data, effort)
    info, weights = assemble(data.info, dict(data.start), [member])
    if member.outputs is None:
        return Fit(info, weights, None)
    return Fit(info, weights, {"outputs": member.outputs, "truth": held_out_truth(data)})
