"""Throughput and peak memory of the model, the plain control and the matrix-product floor.

python -m benchmarks.speed [--presets small vision esm2] [--lengths 65 512 2048] [--profile]

It uses the GPU if there is one, and needs neither Ray nor MLflow. Training is the lab's own step,
optimiser included, without dropout. `eager` is float32. `tuned` is compiled and, on CUDA, replayed
as a graph in bf16. The floor is a step's products at the rate of one large product.
"""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from itertools import accumulate
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

import geolip_model
from benchmarks.timing import DEVICE, race
from geolip_data import Batch
from geolip_experiments.config import Config, build
from geolip_experiments.device import autocast, release_device
from geolip_experiments.tasks.sequences import Sequences
from geolip_experiments.training.execution import CompiledParts, choose
from geolip_experiments.training.optimizer import Optimizer
from geolip_experiments.training.replay import WARM_UP, Replay
from geolip_experiments.training.step import Step

CUDA = DEVICE.type == "cuda"
TOKENS = 2**15 if CUDA else 2**10  # in a batch of the narrowest preset
ROUNDS = 20 if CUDA else 3
MODES = {
    "eager": {"train.execution": "eager", "train.precision": "float32"},
    "tuned": {"train.execution": "compile"},
}


class Bare(Sequences):
    """The transformer alone, with no stem, head or padding."""

    def network(self) -> nn.Module:
        return geolip_model.build_transformer(self.config.model)

    def loss(self, network: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
        return {"loss": (network(batch["tokens"]) * batch["tokens"]).mean()}


def settings_of(preset: str, length: int) -> dict[str, Any]:
    with torch.device("meta"):
        model = getattr(geolip_model, f"geo_transformer_{preset}")(dropout=0).config
    rows = max(1, TOKENS * 256 // model.d_model // length)
    return {"task": "sequences", "model": asdict(model), "train.batch_size": rows}


def training(config: Config, batch: Batch) -> Callable[[], None]:
    task = Bare(config, {})
    network = task.network().to(DEVICE)
    execution = choose(config.train, DEVICE, 0, capturable=True)
    step = Step(task, network, Optimizer(network, config.train), execution)

    def call() -> None:
        step(batch, 0.5)
        if step.notice:
            raise SystemExit(step.notice)

    return call


def inference(config: Config, batch: Batch) -> Callable[[], None]:
    network = Bare(config, {}).network().to(DEVICE).eval()
    execution = choose(config.train, DEVICE, 0, capturable=True)
    applied = CompiledParts(network).applied if execution.compile else nullcontext

    @torch.no_grad()
    def forward(inputs: Batch) -> None:
        with applied(), autocast(DEVICE, config.train.precision):
            network(inputs["tokens"])

    run = Replay(forward, DEVICE) if execution.replay else forward

    def call() -> None:
        run(batch)
        if isinstance(run, Replay) and run.obstacle:
            raise SystemExit(run.obstacle)

    return call


def measure(call: Callable[[], None]) -> tuple[float, float]:
    """Seconds for a call, and its peak bytes."""
    for _ in range(WARM_UP if CUDA else 0):
        call()
    [seconds] = race([call], ROUNDS)
    return seconds, peak_bytes(call)


def peak_bytes(call: Callable[[], None]) -> float:
    """All that is reserved on CUDA, and on a CPU all that a call allocates, which leaves out the
    weights and the optimiser."""
    if CUDA:
        return torch.cuda.max_memory_reserved()
    with profile(profile_memory=True) as recorded:
        call()
    events = recorded.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(accumulate(size for _, size in changes))


def product_rate() -> float:
    """Operations a second in one large product, in the tuned path's precision."""
    side, dtype = (8192, torch.bfloat16) if CUDA else (2048, torch.float32)
    matrix = torch.randn(side, side, device=DEVICE, dtype=dtype)
    return 2 * side**3 / race([lambda: matrix @ matrix], 5)[0]


def operations(config: Config, length: int) -> tuple[int, int]:
    """In the products of a training step, and of a forward pass."""
    with torch.device("meta"):
        model = geolip_model.build_transformer(config.model)
        tokens = torch.empty(config.train.batch_size, length, config.model.d_model)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        outputs = model(tokens.requires_grad_())
        forward = counter.get_total_flops()
        outputs.sum().backward()
    return counter.get_total_flops(), forward


def compare(preset: str, length: int, modes: list[str], rate: float, profiled: bool) -> None:
    settings = settings_of(preset, length)
    rows = settings["train.batch_size"]
    print(f"\n{preset}, {rows} x {length} tokens: tokens a second, and peak MB")
    floors = [rows * length * rate / count for count in operations(build(settings), length)]
    print(f"{'floor':<16} training {floors[0]:>12,.0f} {'':>8} inference {floors[1]:>12,.0f}")
    for architecture in ("geometric", "plain"):
        for mode in modes:
            config = build(settings, MODES[mode], {"model.architecture": architecture})
            line = f"{f'{architecture} {mode}':<16}"
            batch = {"tokens": torch.randn(rows, length, config.model.d_model, device=DEVICE)}
            for make in (training, inference):
                release_device()
                if CUDA:
                    torch.cuda.reset_peak_memory_stats()
                seconds, peak = measure(call := make(config, batch))
                line += f" {make.__name__} {rows * length / seconds:>12,.0f} {peak / 1e6:>8,.0f}"
                if profiled and make is training:
                    print_profile(call)
                del call
            print(line, flush=True)


def print_profile(call: Callable[[], None]) -> None:
    with profile() as recorded:
        call()
    column = "self_device_time_total" if CUDA else "self_cpu_time_total"
    print(recorded.key_averages().table(sort_by=column, row_limit=15))


def against_torch() -> None:
    """Eager float32 steps of `small` and of torch's own encoder with as many parameters."""
    ours = geolip_model.geo_transformer_small(dropout=0)
    size, width = sum(p.numel() for p in ours.parameters()), ours.config.d_model
    depth = round(size / (12 * width**2))
    hidden = round((size / depth - 4 * width**2 - 9 * width) / (2 * width + 1) / 8) * 8
    layer = nn.TransformerEncoderLayer(width, 8, hidden, 0, "gelu", batch_first=True)
    tokens = torch.randn(TOKENS // 32, 65, width, device=DEVICE)

    def stepper(model: nn.Module) -> Callable[[], None]:
        optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), 1e-5, fused=True)

        def step() -> None:
            model(tokens).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    theirs = nn.TransformerEncoder(layer, depth)
    a, b = race([stepper(ours), stepper(theirs)], 11)
    print(
        f"An eager step of small ({size:,} parameters) takes {a / b:.2f} times that of "
        f"nn.TransformerEncoder ({sum(p.numel() for p in theirs.parameters()):,})."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="*", default=["small", "vision", "esm2"])
    parser.add_argument("--lengths", nargs="+", type=int, default=[65, 512, 2048])
    parser.add_argument("--modes", nargs="+", choices=list(MODES), default=list(MODES))
    parser.add_argument("--profile", action="store_true", help="list a step's costliest kernels")
    arguments = parser.parse_args()
    peak_rate = product_rate()
    hardware = torch.cuda.get_device_name() if CUDA else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}: {peak_rate / 1e9:,.0f} GFLOP/s")
    against_torch()
    for name in arguments.presets:
        for each in arguments.lengths:
            compare(name, each, arguments.modes, peak_rate, arguments.profile)
