"""The database that holds the Optuna study, held by one driver at a time."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import TypeVar
from urllib.parse import quote

import optuna
import sqlalchemy
from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from geolip_experiments.console import say
from geolip_experiments.errors import UserError, redact
from geolip_experiments.home import Home
from geolip_experiments.tracking.outbox import PATIENCE
from geolip_experiments.tracking.store import Store, is_deleted, study_of
from geolip_tuning.steering import ALREADY_RUNNING

T = TypeVar("T")

RETRY = 1  # seconds between two attempts to reach PostgreSQL

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Outage(UserError):
    """PostgreSQL does not answer. Optuna would retry an error of SQLAlchemy's own, and so add a
    trial twice if only the answer to its commit was lost."""


class Database:
    """Optuna's storage and, on PostgreSQL, a lock on the sweep whose study has this `name`."""

    def __init__(self, url: str, name: str, busy: str) -> None:
        options = {"connect_args": {"timeout": PATIENCE}} if url.startswith("sqlite") else {}
        self._backend = optuna.storages.RDBStorage(url, options | {"pool_pre_ping": True})
        self.storage = optuna.storages.get_storage(self._backend)
        self.name, self._busy = name, busy
        self._holder: sqlalchemy.Connection | None = None
        self._is_postgres = self._backend.engine.name == "postgresql"
        if self._is_postgres:
            sqlalchemy.event.listen(self._backend.engine, "handle_error", _raise_outage)

    def persist(self, call: Callable[[], T]) -> T:
        """Make a call that is safe to repeat, and make it again after an outage of PostgreSQL."""
        if not self._is_postgres:
            return call()
        deadline, warned = time.monotonic() + PATIENCE, False
        while True:
            try:
                self._claim()
                return call()
            except Outage:
                if time.monotonic() > deadline:
                    raise
            if not warned:
                say("Waiting for the Optuna database.", "yellow")
            warned = True
            time.sleep(RETRY)

    def study(self, name: str) -> optuna.Study | None:
        try:
            return optuna.load_study(study_name=name, storage=self.storage)
        except KeyError:
            return None

    def close(self) -> None:
        self._release()
        self._backend.remove_session()
        self._backend.engine.dispose()

    def _claim(self) -> None:
        """Drivers on other machines share nothing but this lock, which ends with its connection."""
        if self._holder is not None and not self._holder.invalidated:
            self._holder.scalar(sqlalchemy.text("SELECT 1"))
            return
        self._release()
        connection = self._backend.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        claim = "SELECT pg_try_advisory_lock(hashtext(:name))"
        if not connection.scalar(sqlalchemy.text(claim), {"name": f"geolip {self.name}"}):
            connection.invalidate()
            raise UserError(self._busy)
        self._holder = connection

    def _release(self) -> None:
        if self._holder is not None:
            self._holder.invalidate()
            self._holder = None


@contextmanager
def open_sweep(store: Store, label: str, busy: str = "") -> Iterator[Database]:
    """The database, locked for the sweep that is now called `label`, or for a new one.

    A sweep's study keeps the name that it began with. A new sweep takes its label for that, with a
    number if a sweep that has since been renamed has it.
    """
    busy = busy or ALREADY_RUNNING.format(label)
    named = store.sweeps_named(label)
    alike = [run.info.run_id[:8] for run in named if store.began(run) and not is_deleted(run)]
    if alike[1:]:
        raise UserError(f"The sweeps {', '.join(alike)} are all named {label}. Rename all but one.")
    taken = set(map(study_of, store.sweeps()))
    free = (n for n in chain([label], (f"{label} ({n})" for n in count(2))) if n not in taken)
    with open_database(store.home, study_of(named[0]) if named else next(free), busy) as database:
        yield database


@contextmanager
def open_database(home: Home, name: str, busy: str = "") -> Iterator[Database]:
    """`$OPTUNA_STORAGE`, or the store's own, with the study `name` locked."""
    url = os.environ.get("OPTUNA_STORAGE")
    url = url or f"sqlite:///{quote(str(home.path / 'optuna.db'), safe='/ ')}"
    url = url.replace("postgresql://", "postgresql+psycopg://")
    busy = busy or ALREADY_RUNNING.format(name)
    try:
        with home.lock("store"):  # two processes must not create the tables at once
            database = Database(url, name, busy)
    except ImportError:
        raise UserError("OPTUNA_STORAGE needs a driver: install the postgres extra.") from None
    except (SQLAlchemyError, ValueError) as error:
        raise _unusable(url, error) from None
    try:
        with home.lock(f"sweep {name}", busy):
            database.persist(bool)  # which takes the lock
            yield database
    except (SQLAlchemyError, StorageInternalError) as error:
        raise _unusable(url, error.__cause__ or error) from None
    finally:
        database.close()


def check_study_server() -> None:
    """Raise if `$OPTUNA_STORAGE` is set and cannot be used."""
    if os.environ.get("OPTUNA_STORAGE"):
        with tempfile.TemporaryDirectory() as locks, open_database(Home(locks), uuid.uuid4().hex):
            pass


def _raise_outage(context: sqlalchemy.engine.ExceptionContext) -> None:
    if isinstance(context.sqlalchemy_exception, OperationalError) and not context.is_pre_ping:
        cause = str(context.original_exception).splitlines()[0]
        raise Outage(redact(f"Cannot reach the Optuna database: {cause}"))


def _unusable(url: str, error: BaseException) -> UserError:
    return UserError(redact(f"Cannot use the Optuna study at {url}: {str(error).splitlines()[0]}"))
