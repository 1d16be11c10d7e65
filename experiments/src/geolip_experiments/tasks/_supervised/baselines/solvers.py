"""scikit-learn's linear models, as one weight and bias for each of a target's outputs."""

import warnings
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from geolip_experiments.tasks._supervised.targets import Number, OneClass, Target

ABSENT = -30.0  # the logit of a class that has no training rows
MARGIN = 3.0  # logits for each unit of a support vector machine's margin, before any calibration


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def solve(target: Target, features: Any, truth: Tensor, strength: float, hinge: bool) -> Layer:
    """The greater `strength`, the weaker the penalty. A `hinge` is far quicker on sparse rows."""
    from sklearn.linear_model import Ridge
    from threadpoolctl import threadpool_limits

    # On small products, the threads of NumPy's and SciPy's BLAS wait on each other for far longer.
    threads = nullcontext() if hinge else threadpool_limits(1)
    with threads, warnings.catch_warnings(action="ignore"):  # that a fit has not quite converged
        if isinstance(target, Number):
            model = Ridge((1 if hinge else 30) / strength).fit(features, target.standard(truth))
            return Layer(model.coef_[None], np.array([model.intercept_]))
        if isinstance(target, OneClass):
            return _classifier(target.outputs, features, truth, strength, hinge)
        fits = [_classifier(2, features, column.long(), strength, hinge) for column in truth.T]
    return Layer(np.stack([w[1] - w[0] for w, _ in fits]), np.array([b[1] - b[0] for _, b in fits]))


def _classifier(classes: int, features: Any, truth: Tensor, strength: float, hinge: bool) -> Layer:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    weight, bias = np.zeros((classes, features.shape[1])), np.full(classes, ABSENT)
    bias[seen := np.unique(truth)] = 0
    if len(seen) > 1:
        model = LogisticRegression(C=strength, max_iter=300)
        if hinge:
            model = LinearSVC(C=strength, dual=True, tol=0.1, max_iter=100, random_state=0)
        model.fit(features, truth.numpy())
        by = np.array([-0.5, 0.5] if len(seen) == 2 else [1])  # it has one row for two classes
        by = by * (MARGIN if hinge else 1)
        weight[seen], bias[seen] = by[:, None] * model.coef_, by * model.intercept_
    return Layer(weight, bias)
