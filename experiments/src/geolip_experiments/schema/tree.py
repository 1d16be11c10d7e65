"""The settings of a run. The reference in the docs is generated from these docstrings."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from geolip_experiments.schema.search import Scalar, SweepConfig
from geolip_experiments.schema.section import Role, Section, TaskSection
from geolip_experiments.schema.task_names import BUILT_IN_TASKS, DEFAULT_TASK
from geolip_model.config import ModelConfig, StemConfig

FORMAT = 2

CLASS_MAPS = ("model.parts", "loss.terms", "train.metrics", "train.probes")
# The main settings of the transformer, which have no effect on the read-out alone.
READOUT_IGNORES = ("model.attention", "model.n_layers", "model.n_heads", "model.d_comp")
Reference = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
Classes = dict[Annotated[str, Field(pattern=r"^\w+$")], Reference]

PredictorKind = Literal[
    "network", "linear", "ngrams", "boosting", "kernel", "zero_shot", "gaussian_process", "ensemble"
]


class DataConfig(TaskSection):
    """Where the data is and how it is split. Each task adds how its own kind is read."""

    source: Annotated[str, Role.PATH] = Field("digits", min_length=1)
    """A built-in name, or a path relative to the working directory."""
    val_fraction: float = Field(0.1, ge=0, lt=1)
    """The share of the training rows that is held out if the source has no validation split. With
    0, a run keeps its last epoch."""
    test_fraction: float = Field(0.1, ge=0, lt=1)
    """The share of the training rows that is held out if the source has no test split."""
    split_seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the splits. It is separate from `seed`, so that all runs are scored on the same
    rows."""
    folds: int | None = Field(None, ge=2, le=20)
    """Score by cross-validation over this many folds of the training rows, and hold out no
    validation split."""
    refit: bool = False
    """Train on the validation rows too. The score then comes from a second model that is trained
    without them, or from `data.folds` of all these rows."""
    limit: int | None = Field(None, ge=1)
    """Keep at most this many rows of each split, or variants of each assay."""
    reader: Literal[1, 2, 3] = 3
    """The version of the rules by which a stored run read its data. A new run has the latest."""


@dataclass(frozen=True, kw_only=True)
class ModelSection(ModelConfig):
    """The transformer's settings, under the model card's names and with its defaults."""

    parts: dict[str, Reference] = field(default_factory=dict, hash=False)
    """Your own parts, as in `model.parts.compose=MODULE:CLASS`."""


class LossConfig(Section):
    """The task's own loss, and those that are added to it."""

    task: float = Field(1, ge=0)
    """Weight of the task's own loss. At 0, one of `loss.terms` can take its place."""
    terms: Classes = Field({})
    """Your own losses, as in `loss.terms.NAME=MODULE:CLASS`."""
    spread: float = Field(0, ge=0)
    """Weight of the loss that pushes anchors apart."""
    bridge: float = Field(0, ge=0)
    """Weight of the loss that has the patchwork predict the assignment."""
    contrastive: float = Field(0, ge=0)
    """Weight of InfoNCE between two views of a batch. It doubles the cost of a step."""
    cv: float = Field(0, ge=0)
    """Weight of the loss that holds the CV of pentachoron volumes at `loss.cv_target`."""
    cv_target: float = Field(0.22, gt=0)
    """The CV to aim for; 0.22 is that of uniform points in about 14 dimensions."""


class TrainConfig(Section):
    """The optimiser, its schedule and the device."""

    epochs: int = Field(10, ge=1)
    """Passes over the training split."""
    steps: int | None = Field(None, ge=1)
    """Steps of the optimiser. If set, it decides the run's length, and `train.epochs` does not."""
    eval_every: int | None = Field(None, ge=1)
    """Score the model after this many steps, and not after each pass over the data. Each such
    stretch counts as an epoch."""
    batch_size: int = Field(64, ge=1)
    """Rows in one forward pass, over all workers."""
    accumulate: int = Field(1, ge=1)
    """Forward passes in one optimiser step."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """The optimiser. With `muon`, Muon updates the hidden matrices and convolutions, and AdamW
    updates the other weights."""
    lr: float = Field(1e-3, gt=0)
    """The peak learning rate."""
    encoder_lr: float = Field(1e-4, gt=0)
    """The peak learning rate of the layers that `data.encoder_layers` fine-tunes."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The share of training over which the learning rate rises. It then falls to zero along a
    cosine."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled decay, applied to matrices only."""
    clip: float | None = Field(1.0, gt=0)
    """Largest gradient norm; `null` turns clipping off."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Share of a training label that is spread over all classes."""
    class_weight: Literal["balanced"] | None = None
    """`balanced` weights each training row inversely to the size of its class."""
    average: float = Field(0, ge=0, lt=1)
    """Score and keep a running average of the weights, with this decay at each step."""
    metric: str | None = Field(None, pattern=r"^val/\w+$")
    """The score that picks the best epoch and ranks runs. The default is the task's own."""
    metrics: Classes = Field({})
    """Your own metrics, as in `train.metrics.NAME=MODULE:CLASS`."""
    probes: Classes = Field({})
    """Your own measures of each layer, as in `train.probes.NAME=MODULE:CLASS`."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many epochs without a better score."""
    balancer: bool = False
    """Re-seed dead anchors, and raise regularisation when overfitting sets in."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto` (CUDA if there is one), `cpu`, `cuda`, `cuda:N` or `mps`."""
    workers: int = Field(1, ge=1)
    """Processes that share each batch, each on a GPU of its own if there are GPUs."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """`auto` trains in bf16 on CUDA and in float32 elsewhere. Scoring is always in float32."""
    execution: Literal["auto", "eager", "graph", "compile"] = "auto"
    """How training steps run on a GPU. `graph` replays them as a CUDA graph, and `compile` also
    compiles them. `auto` chooses by the length of the run."""
    init_from: str | None = None
    """Fine-tune from the weights of this model: a run, a sweep's winner or `models:/NAME@ALIAS`."""


class PredictConfig(TaskSection):
    """How a trained model answers. These may change after training."""

    top_k: int | None = Field(None, ge=1)
    """Also give this many of a classifier's likeliest labels, each with its probability."""


class AutotuneConfig(Section):
    """Limits on the champion. They count its encoder too."""

    max_latency_ms: float | None = Field(None, gt=0)
    """The most milliseconds that the champion may take to predict one row, on this machine."""
    max_size_mb: float | None = Field(None, gt=0)
    """The most megabytes that the champion's weights may take on disk."""


class Config(Section):
    """All settings of a run. `build` gives a subclass that also has the task's own."""

    format: int = Field(FORMAT, ge=1)
    """The version of the config format."""
    name: str | None = Field(None, min_length=1, max_length=200)
    """The run's or sweep's name. The default is the name of the preset or file."""
    experiment: str = Field("geolip", min_length=1, max_length=200)
    """The MLflow experiment that holds the runs. `$MLFLOW_EXPERIMENT_NAME` or
    `$MLFLOW_EXPERIMENT_ID` replaces the default."""
    tags: dict[str, Scalar] = Field({})
    """MLflow tags, such as `tags.owner=vision-team`."""
    task: str = Field(DEFAULT_TASK, pattern=rf"^({'|'.join(BUILT_IN_TASKS)}|[\w.]+:\w+)$")
    """A built-in task's name, or your own as `MODULE:CLASS`."""
    predictor: PredictorKind | None = None
    """The kind of model to fit. The default is a `network` or, within one protein assay, a
    `gaussian_process`. Only autotune makes an `ensemble`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the weights, batch order, augmentation, dropout and a sweep's sampler."""
    data: DataConfig = DataConfig()
    options: TaskSection = TaskSection()
    stem: StemConfig = StemConfig()
    model: ModelSection = ModelSection()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
    sweep: SweepConfig = SweepConfig()
    autotune: AutotuneConfig = AutotuneConfig()
    code: dict[Annotated[str, Field(pattern=r"^\w+(/\w+)*\.py$")], str] = Field({})
    """The lab's copy of the files behind your own classes. `code=null` reads them afresh."""

    @property
    def is_network(self) -> bool:
        """A stored model that is no network always names its predictor."""
        return self.predictor in (None, "network")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.vocab_size is not None:
            raise ValueError("model.vocab_size does not apply: each task embeds its own tokens")
        if (train := self.train).workers > train.batch_size:
            raise ValueError("train.workers cannot exceed train.batch_size, which they share")
        if train.workers > 1 and (train.balancer or train.device not in ("auto", "cpu", "cuda")):
            raise ValueError("train.workers needs train.device auto, cpu or cuda, and no balancer")
        if train.workers > 1 and (self.data.folds or self.data.refit):
            raise ValueError("data.folds and data.refit take no train.workers")
        if not (self.loss.task or self.loss.terms):
            raise ValueError("loss.task is 0, so one of loss.terms must take its place")
        conv = self.model.architecture == "conv"
        if self.loss.cv and conv and self.train.batch_size < 10:
            raise ValueError("loss.cv needs 10 points, so conv needs a train.batch_size of 10")
        if self.loss.cv and self.model.manifold_dim < 4:
            raise ValueError("loss.cv needs pentachora, so model.manifold_dim must be at least 4")
        return self
