"""The settings of a run. The reference in the docs is generated from these docstrings."""

from typing import Literal, Self

from pydantic import Field, model_validator

from geolip_experiments.config.search import Scalar, SweepConfig
from geolip_experiments.config.section import Section
from geolip_model.config import ModelConfig, StemConfig

FORMAT = 1


class DataConfig(Section):
    source: str = Field("digits", min_length=1)
    """A built-in name, or a path relative to the working directory."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    """Share cut from `train` when the source has no validation split."""
    test_fraction: float = Field(0.1, ge=0, lt=1)
    """Share cut from `train` when the source has no test split."""
    split_seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the splits. It is not `seed`, so that all runs are scored on the same rows."""
    limit: int | None = Field(None, ge=1)
    """Keep at most this many rows of each split, or variants of each protein assay."""
    shift: int = Field(0, ge=0)
    """Shift training images at random by up to this many pixels."""
    flip: bool = False
    """Mirror half of the training images."""
    cutout: int = Field(0, ge=0)
    """Hide a square of this side, in pixels, at a random place in each training image."""
    drop_tokens: float = Field(0, ge=0, lt=1)
    """Hide this share of a training text's tokens from a classifier."""
    image_size: int | None = Field(None, ge=1, le=4096)
    """Resize images to this square. The default is their usual size."""
    stream: bool | None = None
    """Read images from disk batch by batch. The default is to do so if they would crowd memory."""
    text_column: str | None = None
    """The column of text, by name or by number from 1. The default is the only one that fits."""
    label_column: str | None = None
    """The column of labels, or of a protein assay's scores, likewise."""
    separator: str | None = None
    """Between a table's columns, such as `;` or `tab`. The default is the only one that fits."""
    header: int | None = Field(None, ge=0)
    """The line of a table that names its columns, or 0 for none. The default is to look for it."""
    max_length: int = Field(128, ge=2)
    """Tokens kept of each text, and a language model's context."""
    vocab_size: int = Field(20_000, ge=8)
    """The most tokens that a text classifier's tokenizer may have."""
    encoder: str = "facebook/esm2_t6_8M_UR50D"
    """The frozen ESM-2 of the protein task: a name on huggingface.co, or a folder."""
    marginals: Literal["masked", "unmasked"] = "masked"
    """Score each site with it masked, or all sites from one pass, which is far quicker."""
    fasta: str | None = None
    """The wild type, for a protein assay that has no FASTA of the same name beside it."""
    offset: int = 0
    """An assay's number for the first residue of the wild type, less one."""


class LossConfig(Section):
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
    epochs: int = Field(10, ge=1)
    """Passes over the training split."""
    batch_size: int = Field(64, ge=1)
    """Rows in one forward pass."""
    accumulate: int = Field(1, ge=1)
    """Forward passes in one optimiser step."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the hidden matrices and convolutions, and leaves the rest to AdamW."""
    lr: float = Field(1e-3, gt=0)
    """The peak learning rate."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """Share of training over which the rate rises. It then falls to zero along a cosine."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled decay, applied to matrices only."""
    clip: float | None = Field(1.0, gt=0)
    """Largest gradient norm; `null` turns clipping off."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """Share of a training label that is spread over all classes."""
    average: float = Field(0, ge=0, lt=1)
    """Score and keep a running average of the weights, with this decay at each step."""
    metric: str | None = Field(None, pattern=r"^val/\w+$")
    """The score that picks the best epoch and ranks runs. The default is the task's own."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many epochs without a better score."""
    balancer: bool = False
    """Re-seed dead anchors, and raise regularisation when overfitting sets in."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto` (CUDA if there is one), `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """`auto` trains in bf16 on CUDA and in float32 elsewhere. Scoring is always in float32."""
    execution: Literal["auto", "eager", "graph", "compile"] = "auto"
    """Replay steps as a CUDA `graph`, or also `compile` them. `auto` goes by the run's length."""
    init_from: str | None = None
    """Fine-tune from this model's weights: a run id or `models:/NAME@ALIAS`."""


class PredictConfig(Section):
    length: int = Field(200, ge=1, le=100_000)
    """Characters that a language model writes after each prompt."""
    temperature: float = Field(0.8, ge=0)
    """Of its sampling; 0 always takes the likeliest character."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds its sampling."""


class Config(Section):
    format: int = Field(FORMAT, ge=1)
    """The version of the config format."""
    name: str | None = Field(None, min_length=1, max_length=200)
    """The run's or sweep's name. The default is the name of the preset or file."""
    experiment: str = Field("geolip", min_length=1, max_length=200)
    """The MLflow experiment that holds the runs."""
    tags: dict[str, Scalar] = Field({})
    """MLflow tags, such as `tags.owner=vision-team`."""
    task: str = Field("images", pattern=r"^(images|text|language|sequences|protein|[\w.]+:\w+)$")
    """`images`, `text`, `language`, `sequences`, `protein`, or your own as `MODULE:CLASS`."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the weights, batch order, augmentation, dropout and a sweep's sampler."""
    data: DataConfig = DataConfig()
    stem: StemConfig = StemConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
    sweep: SweepConfig = SweepConfig()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.vocab_size is not None:
            raise ValueError("model.vocab_size does not apply: each task embeds its own tokens")
        if self.model.architecture == "conv" and self.task != "images":
            raise ValueError("model.architecture can be conv only for images")
        model, conv = self.model, self.model.architecture == "conv"
        noisy = model.dropout and model.n_layers > 1 and not conv  # before the last embedding
        augmented = {
            "images": self.data.shift or self.data.flip or self.data.cutout,
            "text": self.data.drop_tokens,
        }.get(self.task)
        if self.loss.contrastive and not (noisy or augmented):
            raise ValueError(
                "loss.contrastive needs two different views: set an augmentation, or use "
                "model.dropout in a transformer of two layers or more"
            )
        if self.loss.cv and conv and self.train.batch_size < 10:
            raise ValueError("loss.cv needs 10 points, so conv needs a train.batch_size of 10")
        if self.loss.cv and self.model.manifold_dim < 4:
            raise ValueError("loss.cv needs pentachora, so model.manifold_dim must be at least 4")
        return self
