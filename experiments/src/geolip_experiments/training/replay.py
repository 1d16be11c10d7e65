"""A training step recorded once as a CUDA graph, and then launched whole."""

import gc
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from geolip_data import Batch

WARM_UP = 3  # real steps, in which kernels compile and the optimiser makes its state

# A graph uses cuBLAS's workspace for its stream, and frees that when it goes. So live graphs cannot
# share a stream. Streams are used again, since cuBLAS keeps a workspace for each that it has seen.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class Replay:
    """Calls `step` on batches of one shape. `step` must keep all of its state in tensors."""

    def __init__(self, step: Callable[[Batch], None], device: torch.device) -> None:
        self._step, self._device = step, device
        idle = _idle_streams[device]
        self._stream = idle.pop() if idle else torch.cuda.Stream(device)
        weakref.finalize(self, idle.append, self._stream)
        self._inputs: Batch = {}
        self._warmed = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.obstacle = ""
        """Why the step cannot be replayed, once that is known. It is then simply called."""

    def __call__(self, batch: Batch) -> None:
        with torch.cuda.device(self._device):
            if self._warmed < WARM_UP:
                return self._warm_up(batch)
            if self.graph is None and not self.obstacle:
                self._record(batch)
            if self.graph is None:
                return self._step(batch)
            for name, tensor in batch.items():
                self._inputs[name].copy_(tensor)
            self.graph.replay()

    def _warm_up(self, batch: Batch) -> None:
        self._warmed += 1
        main, side = torch.cuda.current_stream(), self._stream
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                if self._warmed < WARM_UP:
                    return self._step(batch)
                with _noting_waits() as waits:
                    self._step(batch)
        finally:
            main.wait_stream(side)
        if any("called a synchronizing" in str(wait.message) for wait in waits):
            self.obstacle = "the step waits for values from the GPU"

    def _record(self, batch: Batch) -> None:
        """Recording runs nothing, so the batch has yet to be trained on."""
        gc.collect()  # an old graph that was freed during the recording would spoil it
        self._inputs = {name: tensor.clone() for name, tensor in batch.items()}
        graph, side = torch.cuda.CUDAGraph(), self._stream
        try:
            # The outer block restores the stream even if the recording ends in an error.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
            ):
                self._step(self._inputs)
        except RuntimeError as error:
            cause = error.__context__ or error  # ending a spoilt recording raises an error too
            self.obstacle = f"recording it failed ({str(cause).splitlines()[0]})"
            # A recording that fails leaves the random generator recording, until one succeeds.
            with (
                warnings.catch_warnings(action="ignore"),
                torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side),
            ):
                pass
        else:
            self.graph = graph


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode(before)
