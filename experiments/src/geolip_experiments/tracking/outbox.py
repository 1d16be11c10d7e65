"""Writes to MLflow from a thread, so that a slow, locked or absent store never stops training."""

import sqlite3
import threading
import time
from collections.abc import Callable

from mlflow import MlflowException

from geolip_experiments.console import say
from geolip_experiments.errors import UserError

PATIENCE = 600  # seconds to wait for the store once training is over

# Answers that a retry would only repeat, as when the run has been deleted.
_REFUSALS = {"INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_DOES_NOT_EXIST"}


class Outbox:
    """Jobs are retried until they succeed, so each must be safe to repeat."""

    def __init__(self) -> None:
        self._jobs: dict[object, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._failure: str | None = None
        self._refusals: dict[object, str] = {}
        self._thread = threading.Thread(target=self._work, name="geolip-outbox", daemon=True)
        self._thread.start()

    def put(self, key: object, job: Callable[[], object]) -> None:
        """Queue `job` last, and drop any waiting job with the same key."""
        with self._changed:
            self._jobs.pop(key, None)
            self._jobs[key] = job
            self._changed.notify_all()

    def flush(self, patience: float = PATIENCE) -> None:
        """Wait until all is written, or until nothing has been for `patience` seconds."""
        with self._changed:
            while waiting := len(self._jobs):
                if not self._changed.wait_for(lambda: len(self._jobs) < waiting, patience):
                    raise UserError(
                        f"Cannot write to MLflow: {self._failure or 'timed out'}\n"
                        "The results are safe on disk. Resume to record them."
                    )

    def check(self) -> None:
        """Raise if MLflow has refused the last job of any key."""
        for refusal in list(self._refusals.values()):
            raise UserError(
                f"MLflow refused a record: {refusal}\n"
                "The results are safe on disk. Mend that, and resume to record them."
            )

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if self._closed:
                    return
                keys = list(self._jobs)
            # Every job gets its turn, so that one which keeps failing holds up no other.
            outcomes = [self._attempt(key) for key in keys if not self._closed]
            if not all(outcomes):
                time.sleep(2)
            elif self._failure:
                say("MLflow is answering again.")
                self._failure = None

    def _attempt(self, key: object) -> bool:
        with self._changed:
            job = self._jobs[key]
        try:
            job()
            self._refusals.pop(key, None)
        except Exception as error:
            summary = str(error).splitlines()[0] if str(error) else repr(error)
            if _may_pass(error):
                if self._failure is None:
                    say(f"Cannot write to MLflow, and will keep trying: {summary}", "yellow")
                self._failure = summary
                return False
            if key not in self._refusals:
                say(f"A record could not be written to MLflow: {summary}", "yellow")
            self._refusals[key] = summary
        with self._changed:
            if self._jobs[key] is job:
                del self._jobs[key]
            self._changed.notify_all()
        return True


def _may_pass(error: Exception) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return True
    if isinstance(error, MlflowException):
        return error.error_code not in _REFUSALS
    if type(error).__module__.startswith(("boto", "google", "azure")):  # an artifact store's client
        return True
    return isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
