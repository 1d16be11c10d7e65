"""The dicts that the functions of `geolip_lab` return, and that `--json` prints."""

from typing import Any, NotRequired, TypedDict

Metrics = dict[str, float]


class Baseline(TypedDict):
    """A cheap model of the same data, tuned on held-out rows. One that failed has an `error`."""

    name: str
    metrics: Metrics
    predictor: NotRequired[str]
    error: NotRequired[str]


class TrainResult(TypedDict):
    """A run, with the metrics of the epoch that it kept."""

    summary: list[str]
    run_id: str
    metrics: Metrics
    baselines: list[Baseline]
    differences: NotRequired[list[str]]
    """In code, data and libraries, from the run whose config it took."""


class PaperRow(TypedDict):
    """One config on test rows. `low` and `high` bound 95% intervals."""

    name: str
    seeds: int
    mean: float
    low: float
    high: float
    difference: float | None
    difference_low: float | None
    difference_high: float | None
    parameters: int
    seconds: float
    scores: list[float]
    run_ids: list[str]


class PaperTable(TypedDict):
    """The table of `paper`, and the times of any earlier ones."""

    metric: str
    higher_is_better: bool
    control: str
    test_rows: int
    earlier_uses: list[str]
    rows: list[PaperRow]
    files: list[str]


class Trial(TypedDict):
    """One trial of a sweep. `mean`, `std` and `seeds` are of its config's repeats."""

    number: int
    run_id: str
    state: str
    value: float | None
    mean: float | None
    std: float | None
    seeds: int | None
    params: dict[str, Any]
    n_parameters: int | None
    epochs: int
    seconds: float
    reason: str | None


class SweepResult(TypedDict):
    """A sweep. `rivals` sums up the confirmed configs, and `effects` an ablation's changes."""

    summary: list[str]
    run_id: str
    name: str
    metric: str
    trials: list[Trial]
    best: Trial
    pareto: list[int]
    baselines: list[Baseline]
    verdict: str | None
    rivals: list[dict[str, Any]]
    effects: list[dict[str, Any]]


class SweepPreview(TypedDict):
    """A search space, and configs drawn from it, each with its `params` and `n_parameters`."""

    space: dict[str, str]
    samples: list[dict[str, Any]]


class Status(TypedDict):
    """The `sweeps` and single `runs` that are training in this store."""

    sweeps: list[dict[str, Any]]
    runs: list[dict[str, Any]]


class Steered(TypedDict):
    """The sweep that was asked to do something, and the `outcome` in a sentence."""

    name: str
    run_id: str
    outcome: str


class ModelVersion(TypedDict):
    """A version in the model registry."""

    name: str
    version: int
    alias: str
    run_id: str
    metrics: Metrics


class AutotuneResult(ModelVersion):
    """The registered champion, and the `geometric` version beside it.

    `predictors` are the finalists, best first, each with its `name`, `predictor`, `run_id`,
    `size_mb` and `metrics`. The `verdict` says in words what won, the `optimism` of its validation
    score, and what the geometry added.
    """

    geometric: ModelVersion | None
    verdict: str
    optimism: float | None
    geometry_added: float | None
    predictors: list[dict[str, Any]]
    baselines: list[Baseline]
    sweep: SweepResult
    report: str


class AutotunePreview(TypedDict):
    """The reason for each choice, and the planned sweep as YAML."""

    reasons: dict[str, str]
    config: str


class DataSummary(TypedDict):
    """What the lab reads at a source. `classes` is None if the labels are numbers.

    `splits` has each split's rows, and `counts` its rows of each class. Of a table's `columns`,
    `inputs` has the kind that each is read as, `left_out` the reason why one is not read, and
    `chosen` those with a role, such as the label's. `target` is `class`, `labels` or `number`.
    `repeated` counts the rows that were left out because a later split has them too.
    """

    task: str
    splits: dict[str, int]
    target: str | None
    classes: list[str] | None
    counts: dict[str, dict[str, int]]
    columns: list[str]
    inputs: dict[str, str]
    left_out: dict[str, str]
    chosen: dict[str, str | list[str]]
    examples: list[dict[str, Any]]
    repeated: int | None
    notes: list[str]


class Evaluation(TypedDict):
    """A model's scores on some rows."""

    metrics: Metrics
    rows: int
    left_out: int
    note: NotRequired[str]


class Label(TypedDict):
    """A class, and how likely a classifier finds it."""

    label: str
    probability: float


class Prediction(TypedDict):
    """The answer for one input: a label, several labels or a value. A task may add other keys."""

    input: str | int
    label: NotRequired[str]
    probability: NotRequired[float]
    novelty: NotRequired[float]
    top: NotRequired[list[Label]]
    labels: NotRequired[list[str]]
    probabilities: NotRequired[dict[str, float]]
    value: NotRequired[float | str]
    interval: NotRequired[list[float]]
    error: NotRequired[str]


class Predictions(TypedDict):
    """Predictions in input order and, if the task drew them, the path of that page."""

    predictions: list[Prediction]
    heat_map: NotRequired[str]


class ScoredFile(TypedDict):
    """Where predictions were written, for how many `rows`, and how many of those have an error."""

    path: str
    rows: int
    unanswered: int


class Explanation(TypedDict, total=False):
    """A model's `anchors`, or a `Prediction` with its `evidence`, largest first.

    Each anchor has its `layer`, its number as `anchor`, the `share` of rows that use it, its
    `influence`, `classes` and `examples`. Each piece of evidence has an `anchor`, a `token` and a
    `contribution`, and `tokens` adds these up for each word or patch. With the `bias`, they sum to
    the `logit` of the label that it `explains`, or to the predicted `value`.
    """

    anchors: list[dict[str, Any]]
    input: str | int
    label: str
    labels: list[str]
    value: float | str
    explains: str
    logit: float
    bias: float
    evidence: list[dict[str, Any]]
    tokens: list[dict[str, Any]]
    note: str
    page: str


class Comparison(TypedDict):
    """The settings in which runs differ, and their metrics, each as a list in `run_ids` order.

    For a sweep, `sweeps` has its `trials`, their `seconds`, its `winner`, and that config's `mean`
    and `std` over seeds.
    """

    summary: list[str]
    run_ids: list[str]
    names: list[str]
    sweeps: list[dict[str, Any] | None]
    settings: dict[str, list[Any]]
    metrics: dict[str, list[float | None]]


class Diagnosis(TypedDict):
    """What is wrong with a run. Each finding has its `rule`, `evidence` and `advice`."""

    run_id: str
    findings: list[dict[str, str]]


class Alignment(TypedDict):
    """For each of the `layers`, the variance `explained`, and the same for `shuffled` examples."""

    layers: list[dict[str, float]]
    rows: str
    fitted: int
    scored: int
    profiles: NotRequired[list[dict[str, Any]]]
    heat_map: NotRequired[str]


class Checkup(TypedDict):
    """Each machine's `facts` and test `trainings`, where results go, and any `problems`."""

    machines: list[dict[str, Any]]
    storage: dict[str, str]
    problems: list[str]


class Usage(TypedDict):
    """`items`, each with its `name`, `kind`, `run_id` and `bytes`, and the `bytes` of all."""

    items: list[dict[str, Any]]
    bytes: int


class Removed(Usage):
    """What was removed, and why anything was `kept`."""

    kept: list[str]


class Exported(TypedDict):
    """Where a `sweep` or a `model` was written, and what it still holds `from_data`. An ONNX export
    has the largest `difference` from the original that its check found."""

    kind: str
    path: str
    from_data: list[str]
    difference: NotRequired[float]


class Imported(TypedDict):
    """The sweep in this store. `added` is false if it was there already."""

    name: str
    run_id: str
    added: bool


class ReportFile(TypedDict):
    """Where a report was written."""

    path: str
