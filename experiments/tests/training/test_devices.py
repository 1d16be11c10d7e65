"""Every built-in task as on a GPU, with fake tensors, and on a real one. The encoders are tiny."""

import random
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode

from geolip_experiments.config import load_config, override
from geolip_experiments.device import release_device
from geolip_experiments.predictor import Predictor
from geolip_experiments.schema.task_names import BUILT_IN_TASKS
from geolip_experiments.tasks import load_data, make_task
from geolip_experiments.training.loop import Trainer
from geolip_experiments.training.objective import objective

WORDS = ["cat", "dog", "the", "pond", "tree", "runs", "sleeps", "by", "old", "red"]
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
TEXTS, BERT = "data.source={0}/texts.csv", "data.encoder={0}/bert"
PROTEINS = "protein data.source={0}/proteins data.encoder={0}/esm"
CASES = {
    "images": "smoke data.shift=1 data.flip=true data.cutout=2",
    "options": "smoke model.n_layers=2 model.cm_gate=true model.svd_rank=4 model.tap_dim=4 "
    "model.alignment=whitening loss.spread=1 loss.bridge=1 loss.cv=1",
    "conv": "smoke model.architecture=conv",
    "folds": "smoke data.folds=3",
    "recall": "recall options.rows=256 options.pairs=4",
    "language": "shakespeare data.source={0}/prose.txt data.max_length=16",
    "long language": "long-text data.source={0}/prose.txt data.max_length=96 train.batch_size=4",
    "text": f"text {TEXTS}",
    "long text": f"text {TEXTS} data.max_length=4",
    "read-out": f"readout {TEXTS}",
    "table": "table data.source={0}/table.csv",
    "sequences": "sequences data.source={0}/sequences.npz",
    "encoded text": f"text-pretrained {TEXTS} {BERT}",
    "fine-tuned text": f"text-pretrained {TEXTS} {BERT} data.encoder_layers=1",
    "encoded images": "images-pretrained data.source={0}/photos data.encoder={0}/vit "
    "data.image_size=8",
    "protein": PROTEINS,
    "protein read-out": f"{PROTEINS} model.pooling=readout",
}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """By name, a config and its data."""
    pytest.importorskip("polars")
    write_data(folder := tmp_path_factory.mktemp("devices"))
    write_encoders(folder)

    @cache
    def load(name, device="cpu"):
        preset, *settings = CASES[name].format(folder).split()
        short = ["train.epochs=2", "train.batch_size=16", f"train.device={device}"]
        config = load_config(preset, short, settings)
        return config, load_data(config, folder / device)

    return load


def write_data(folder):
    rng, numbers = random.Random(0), np.random.default_rng(0).normal(size=(200, 5, 3))
    texts = [" ".join([WORDS[n % 2], *rng.choices(WORDS[2:], k=3 + n % 6)]) for n in range(200)]
    (folder / "prose.txt").write_text(". ".join(texts))
    (folder / "texts.csv").write_text("\n".join(["text,label", *(f"{t},{t[0]}" for t in texts)]))
    rows = [f"{a},{rng.choice(WORDS)},{a + b}" for a, b, _ in numbers[:, 0]]
    (folder / "table.csv").write_text("\n".join(["size,word,target", *rows]))
    np.savez(folder / "sequences.npz", features=numbers, labels=numbers[:, 0, 0])
    for number in range(120):
        (path := folder / "photos" / WORDS[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number + 100 * (number % 2)).save(path / f"{number}.png")
    for number, split in enumerate(["train", "train", "validation"]):
        (path := folder / "proteins" / split).mkdir(parents=True, exist_ok=True)
        wild = "".join(rng.choices(RESIDUES, k=12))
        swaps = [(old, at, new) for at, old in enumerate(wild, 1) for new in RESIDUES if new != old]
        rows = [f"{old}{at}{new},{RESIDUES.index(new) + rng.random()}" for old, at, new in swaps]
        (path / f"p{number}.csv").write_text("\n".join(["mutant,score", *rows]))
        (path / f"p{number}.fasta").write_text(f">p\n{wild}\n")


def write_encoders(folder):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    small |= {"num_attention_heads": 2}
    words = {w: n for n, w in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **small))
    bert.save_pretrained(folder / "bert")
    transformers.BertTokenizer(vocab=words).save_pretrained(folder / "bert")
    vit = transformers.ViTModel(transformers.ViTConfig(image_size=8, patch_size=4, **small))
    vit.save_pretrained(folder / "vit")
    (folder / "vit" / "preprocessor_config.json").write_text("{}")
    tokens = ["<cls>", "<pad>", "<eos>", "<mask>", *RESIDUES]
    esm = transformers.EsmConfig(vocab_size=len(tokens), pad_token_id=1, mask_token_id=3, **small)
    transformers.EsmForMaskedLM(esm).save_pretrained(folder / "esm")
    (folder / "esm" / "vocab.txt").write_text("\n".join(tokens))


class TrueMasks(TorchFunctionMode):
    """A fake mask has no values, so it is taken to select everything."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_indexing = function.__name__ in ("__getitem__", "__setitem__")
        if is_indexing and getattr(mask := args[1], "dtype", None) == torch.bool:
            places = torch.zeros(mask.numel(), dtype=torch.long, device=mask.device)
            args = (args[0], (places,) * mask.ndim, *args[2:])
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def loss_as_on_a_gpu(task, network, batch):
    """`Module.to` and backward passes do not work on fake tensors, so they are put in by hand."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), TrueMasks():

        def moved(tensor):
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

        for part in network.modules():
            for tensors in (part._parameters, part._buffers):
                tensors.update({k: moved(t) for k, t in tensors.items() if t is not None})
        return objective(task, network, {name: moved(t) for name, t in batch.items()})[0]


def test_the_cases_cover_every_task():
    assert {load_config(each.split()[0]).task for each in CASES.values()} == set(BUILT_IN_TASKS)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_a_loss_takes_no_tensor_from_the_cpu(case, name, training):
    config, data = case(name)
    task = make_task(config, data.info)
    assert loss_as_on_a_gpu(task, task.network().train(training), data.train.sample(4)).is_cuda


def test_fake_tensors_notice_one_that_is_left_on_the_cpu(case):
    config, data = case("images")
    network = (task := make_task(config, data.info)).network()
    network.head.register_forward_hook(lambda _, given, logits: logits + torch.zeros(10))
    with pytest.raises(RuntimeError, match=r"two .*devices.*cuda:0.* cpu"):
        loss_as_on_a_gpu(task, network, data.train.sample(4))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_task_trains_on_a_gpu_and_its_model_answers_alike_on_the_cpu(case, name):
    config, data = case(name, "cuda")
    list((run := Trainer(config, data)).epochs())
    assert (run.step.mode, run.step.notice) == ("graph" if run.task.capturable else "eager", "")
    there, here = (Predictor.from_bytes(run.best_model().to_bytes(), name) for _ in range(2))
    here.config = override(config, {"train.device": "cpu"})
    assert (there.device.type, here.device.type) == ("cuda", "cpu")
    rows, example = data.val or data.test, [run.task.example()]
    found, expected = (model.score(rows, "val")["val/loss"] for model in (there, here))
    assert found == pytest.approx(expected, rel=0.01, abs=1e-4)
    assert there.predict(example)[0].keys() == here.predict(example)[0].keys()
    torch.testing.assert_close(there.embed(example), here.embed(example), rtol=0.02, atol=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["encoded text", "encoded images", "protein"])
def test_loading_leaves_no_encoder_on_the_gpu(case, name, tmp_path):
    config, _ = case(name, "cuda")
    release_device()
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    data = load_data(config, tmp_path)
    assert data.train and torch.cuda.max_memory_allocated() > before[0]
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) <= before
