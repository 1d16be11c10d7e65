"""Anchor attention beside torch's fused softmax attention, which on a GPU is flash attention.

python -m benchmarks.attention [--lengths 4096 32768]

Both are causal and of width 512, and are timed forward and backward: in bf16 on a GPU.
"""

import argparse
from functools import partial

import torch

from benchmarks.timing import DEVICE, race
from geolip_experiments.device import autocast
from geolip_model.layers.anchor_attention import AnchorAttention
from geolip_model.layers.attention import SelfAttention
from geolip_model.layers.masks import AttentionMask

WIDTH, HEADS, ANCHORS, DIMENSIONS = 512, 8, 256, 16


def compare(length: int) -> None:
    x, mask = torch.randn(1, length, WIDTH, device=DEVICE), AttentionMask(is_causal=True)
    anchors = torch.randn(ANCHORS, DIMENSIONS, device=DEVICE, requires_grad=True)
    anchor = AnchorAttention(WIDTH, DIMENSIONS, HEADS, WIDTH // HEADS).to(DEVICE)
    softmax = SelfAttention(WIDTH, HEADS, dropout=0).to(DEVICE)

    def step(through_anchors: bool) -> None:
        with autocast(DEVICE, "auto"):
            out = anchor(x, mask, None, anchors)[0] if through_anchors else softmax(x, mask)
        out.sum().backward()

    ours, fused = race([partial(step, True), partial(step, False)], rounds=5)
    print(f"{length:,} tokens: anchor {ours * 1e3:.1f} ms; softmax {fused / ours:.2f} times that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[4096, 32768])
    for each in parser.parse_args().lengths:
        compare(each)
