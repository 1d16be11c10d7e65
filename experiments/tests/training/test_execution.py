"""Graph replay and compilation. A stand-in for a CUDA graph lets the CPU test what replay needs."""

import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from geolip_data import Dataset, Split
from geolip_data.loading import lone_input
from geolip_experiments.config import load_config
from geolip_experiments.device import autocast, release_device
from geolip_experiments.tasks import Task, load_data
from geolip_experiments.training import loop, replay
from geolip_experiments.training.execution import CompiledParts, Execution, choose
from geolip_experiments.training.loop import Trainer
from geolip_model.layers import rotation

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

RECIPE = (
    "train.optimizer=muon train.average=0.9 train.label_smoothing=0.1 train.accumulate=2 "
    "train.batch_size=8 data.shift=1 data.flip=true data.cutout=2 stem.stages=2"
)
OPTIONS = (
    "model.cm_gate=true model.svd_rank=4 model.tap_dim=4 model.rope=true model.alignment=whitening "
    "loss.spread=0.1 loss.bridge=0.1 loss.contrastive=0.1 loss.cv=0.1"
)
ANCHOR = "model.preset=modern model.attention=anchor model.window=2"

# On a GPU these wait for the host, on at least one of the versions of torch that we support.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "linalg_inv_ex", "_linalg_solve_ex"}
WAITING |= {"linalg_lu_factor_ex", "_linalg_eigh", "_linalg_svd", "_linalg_det", "masked_select"}


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it reruns the same kernels on the same memory, and no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.fresh = [], True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "aten" and op._opname in WAITING:
            raise RuntimeError(f"{op} reads a value on the host")
        result = op(*args, **(kwargs or {}))
        if op.namespace == "aten" and torch.Tag.inplace_view not in op.tags:
            self.calls.append(tree_map_only(torch.Tensor, alias, (op, args, kwargs or {}, result)))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        calls, self.fresh = [] if self.fresh else self.calls, False  # recording ran it once
        for op, args, kwargs, result in calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def alias(tensor):
    return tensor.new_empty(0).set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


@contextmanager
def replaying_on_the_cpu():
    cuda = mock.MagicMock(CUDAGraph=Graph, graph=lambda graph, **options: graph)
    cuda.device = cuda.stream = lambda _: nullcontext()
    with (
        mock.patch.object(replay, "torch", mock.Mock(cuda=cuda)),
        mock.patch.object(loop, "choose", lambda *_: Execution(compile=False, replay=True)),
    ):
        yield
    replay._idle_streams.clear()


@pytest.fixture(scope="module")
def data():
    return load_data(load_config("smoke", ["data.limit=100"]), Path())


def trainer(data, settings="", preset="smoke", **options):
    common = ["train.device=cpu", "train.batch_size=16", "model.n_layers=2"]
    return Trainer(load_config(preset, [*common, *settings.split()]), data, **options)


def scores(run):
    list(run.epochs())
    return [{k: v for k, v in r.metrics.items() if "time/" not in k} for r in run.history]


@mock.patch.object(rotation, "_inverse", rotation.inverse_by_products)  # as on a GPU
def check_replay(make):
    expected, before = scores(make()), Graph.replays
    with replaying_on_the_cpu():
        replayed = scores(run := make())
    assert (run.step.mode, run.step.notice) == ("graph", "")
    assert Graph.replays > before + 3
    assert replayed == [pytest.approx(epoch, rel=1e-3, abs=1e-4) for epoch in expected]


@pytest.mark.parametrize(
    "settings", ["", RECIPE, OPTIONS, ANCHOR, "model.architecture=plain", "model.architecture=conv"]
)
def test_replayed_steps_train_as_eager_ones_do(data, settings):
    check_replay(lambda: trainer(data, settings))


@pytest.mark.parametrize("preset", ["text", "shakespeare", "sequences"])
def test_the_other_tasks_replay_too(preset):
    torch.manual_seed(0)
    tokens, label = torch.randint(1, 9, (100, 6)), torch.randint(2, (100,))
    rows = {"tokens": tokens, "targets": tokens, "label": label, "length": 3 + label}
    split = Split(rows | {"features": torch.randn(100, 6, 2)})
    info = {"vocabulary": list("123456789"), "max_length": 6, "classes": ["a", "b"]}
    info |= {} if preset == "shakespeare" else lone_input(preset)
    data = Dataset(split, split, None, info | {"mean": [0.0, 0.0], "std": [1.0, 1.0]})
    check_replay(lambda: trainer(data, "train.epochs=2", preset))


def test_the_balancer_reaches_a_replayed_step(data, monkeypatch):
    monkeypatch.setattr("geolip_experiments.training.balancer.overfitting_onset", lambda history: 1)
    check_replay(lambda: trainer(data, "train.balancer=true train.epochs=3"))


@mock.patch.object(rotation, "_inverse", rotation.inverse_by_products)
def test_a_step_that_cannot_be_recorded_still_trains(data):
    def make():
        run = trainer(data, "model.dropout=0")
        run.network.register_forward_pre_hook(
            lambda _, args: args[0]["image"].sum().item() and None
        )
        return run

    with replaying_on_the_cpu():
        found = scores(run := make())
    assert run.step.mode == "eager"
    assert "Training without a CUDA graph: recording it failed" in run.step.notice
    assert found == scores(make())


@pytest.mark.parametrize(
    ("wanted", "device", "steps", "expected"),
    [
        ("auto", "cuda", 5, (False, False)),
        ("auto", "cuda", 500, (False, True)),
        ("auto", "cuda", 50_000, (True, True)),
        ("eager", "cuda", 50_000, (False, False)),
        ("auto", "cpu", 50_000, (False, False)),
        ("graph", "cpu", 500, (False, False)),
        ("compile", "cpu", 5, (True, False)),
    ],
)
def test_longer_runs_earn_more_preparation(wanted, device, steps, expected, monkeypatch):
    monkeypatch.setattr("geolip_experiments.training.execution.can_compile", lambda device: True)
    train = load_config("smoke", {"train.execution": wanted}).train
    assert choose(train, torch.device(device), steps, capturable=True)[:2] == expected


@pytest.mark.parametrize("wanted", ["auto", "graph", "compile"])
def test_a_task_is_replayed_only_on_its_own_word(wanted, monkeypatch):
    monkeypatch.setattr("geolip_experiments.training.execution.can_compile", lambda device: True)
    train = load_config("smoke", {"train.execution": wanted}).train
    found = choose(train, torch.device("cuda"), 500, Task.capturable)
    assert (found.compile, found.replay) == (wanted == "compile", False)
    assert ("not all alike" in found.notice) == (wanted == "graph")


@mock.patch.object(rotation, "_inverse", rotation.inverse_by_products)
def test_batches_of_other_shapes_run_eagerly_between_replays():
    torch.manual_seed(0)
    info = lone_input("sequences") | {"classes": ["a", "b"], "mean": [0.0], "std": [1.0]}
    rows = {"length": torch.full((16,), 3), "label": torch.randint(2, (16,))}
    batches = [rows | {"features": torch.randn(16, n, 1)} for n in (4, 4, 4, 4, 7, 4, 3, 4)]
    data = Dataset(Split(batches[0]), None, None, info)

    def losses():
        step = trainer(data, "model.dropout=0", "sequences").step
        return [step(batch, 0.5) or step.take_totals()["loss"] for batch in batches], step.mode

    with replaying_on_the_cpu():
        found, mode = losses()
    assert mode == "graph" and found == pytest.approx(losses()[0], rel=1e-3)


def test_live_graphs_have_a_stream_each_and_leave_it_to_later_ones(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
    first, second = (replay.Replay(print, torch.device("meta")) for _ in range(2))
    assert (stream := first._stream) is not second._stream
    del first
    assert replay.Replay(print, torch.device("meta"))._stream is stream


def test_a_compiler_that_fails_leaves_eager_training_and_a_note(data, monkeypatch):
    compile, threads = torch.compile, set()

    def failing(graph, inputs, options):
        threads.add(options["compile_threads"])
        raise RuntimeError("no kernel")

    monkeypatch.setattr("geolip_experiments.training.execution.can_compile", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda f, **kw: compile(f, backend=failing, **kw))
    run = trainer(data, "train.epochs=1 train.execution=compile")
    assert scores(run) == scores(trainer(data, "train.epochs=1"))
    assert run.step.mode == "eager" and "without compilation, which failed" in run.step.notice
    assert threads == {torch.get_num_threads()}


def test_layers_that_are_alike_are_compiled_once(data, monkeypatch):
    graphs, compile = [], torch.compile

    def counting(graph, inputs, options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("geolip_experiments.training.execution.can_compile", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda f, **kw: compile(f, backend=counting, **kw))
    settings = "model.n_layers=4 loss.bridge=0.1 train.execution="
    found = scores(trainer(data, settings + "compile"))
    assert len(graphs) == 3  # the stem, the first layer, and all that have a history
    assert found == scores(trainer(data, settings + "eager"))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_bf16_agrees_with_eager_float32(data, device):
    depth = "model.n_layers=1" if device == "cpu" else ""  # where a layer takes minutes to compile
    run = trainer(data, f"train.device={device} model.dropout=0 model.d_model=32 {depth}")
    batch = run.train_split.sample(64)

    def outputs_and_gradients(precision):
        with autocast(run.device, precision):
            logits = run.network(batch)
        loss = torch.nn.functional.cross_entropy(logits.float(), batch["label"])
        gradients = torch.autograd.grad(loss, run.optimizer.parameters, materialize_grads=True)
        return logits.float(), torch.cat([gradient.flatten() for gradient in gradients])

    expected = outputs_and_gradients("float32")
    with CompiledParts(run.network).applied():
        found = outputs_and_gradients("bf16")
    for ours, exact in zip(found, expected, strict=True):
        assert 0 < (ours - exact).norm() / exact.norm() < 0.05


@pytest.mark.slow
def test_without_a_compiler_training_is_eager_and_says_so_once(home, tmp_path):
    command = [sys.executable, "-m", "geolip_lab", "train", "smoke", "train.device=cpu"]
    environment = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [*command, "train.execution=compile"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Training without compilation") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("execution", ["graph", "compile"])
def test_on_a_gpu_the_tuned_path_follows_eager_training_and_resumes(data, execution):
    def make(settings, **options):
        return trainer(data, f"train.device=cuda model.dropout=0 {settings}", **options)

    def losses(run):
        return [epoch["train/loss"] for epoch in scores(run)]

    expected = losses(make("train.execution=eager train.precision=float32"))
    first = make(f"train.execution={execution}")
    next(first.epochs())
    resumed = make(f"train.execution={execution}", checkpoint=first.checkpoint())
    assert losses(resumed) == pytest.approx(expected, rel=0.05)
    assert (first.step.notice, resumed.step.notice) == ("", "")
    assert resumed.step.mode.endswith("graph")


@pytest.mark.gpu
def test_on_a_gpu_training_goes_on_after_a_recording_fails(data, monkeypatch):
    monkeypatch.setattr(replay, "_noting_waits", lambda: nullcontext([]))
    run = trainer(data, "train.device=cuda train.execution=graph")  # its dropout draws numbers
    run.network.register_forward_pre_hook(lambda _, args: args[0]["image"].sum().item() and None)
    assert len(scores(run)) == run.config.train.epochs
    assert "recording it failed" in run.step.notice


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")
def test_apples_gpu_trains_as_the_cpu_does(data):
    found, expected = (
        scores(trainer(data, f"model.dropout=0 train.device={device}"))[-1]["val/loss"]
        for device in ("mps", "cpu")
    )
    assert found == pytest.approx(expected, rel=0.05)


@pytest.mark.gpu
def test_on_a_gpu_a_graph_outlives_another(data):
    def make():
        return trainer(data, "train.device=cuda model.dropout=0 train.execution=graph")

    expected, first, second = scores(make()), make(), make()
    next(first.epochs()), next(second.epochs())
    del first
    release_device()
    junk = [torch.full((2**23,), torch.nan, device="cuda") for _ in range(16)]
    assert scores(second)[-1]["val/loss"] == pytest.approx(expected[-1]["val/loss"], rel=0.02)
    assert all(each.isnan().all() for each in junk)  # a freed workspace would be written to


@pytest.mark.gpu
def test_twenty_trials_of_different_shapes_do_not_grow_device_memory(data):
    held = []
    for anchors in range(4, 24):
        scores(trainer(data, f"train.device=cuda model.n_anchors={anchors} train.execution=graph"))
        release_device()
        held.append(torch.cuda.memory_reserved())
    assert max(held[2:]) <= held[1]
