"""The signals that ask the lab to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def stop_signals() -> list[signal.Signals]:
    """Ctrl-C, a scheduler's SIGTERM and a closed terminal, unless `nohup` has that ignored."""
    hangup = getattr(signal, "SIGHUP", None)
    heeded = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *heeded]


@contextmanager
def on_stop(handle: Callable[[], None]) -> Iterator[None]:
    """Call `handle` at the first such signal. After it, only Ctrl-C interrupts: a scheduler or a
    terminal may well send its own twice."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in stop_signals() if main}

    def first(number: int, frame: object) -> None:
        for each in before:
            is_ctrl_c = each == signal.SIGINT
            signal.signal(each, signal.default_int_handler if is_ctrl_c else lambda *_: None)
        handle()

    for number in before:
        signal.signal(number, first)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
