"""Everything that talks to MLflow."""

import logging
import os

# MLflow reads these as it is imported. A user's own values win.
for _name, _value in {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the recorder retries, without holding up training
}.items():
    os.environ.setdefault(_name, _value)

# These log, with tracebacks, errors that they also raise.
for _name in ("mlflow.store.db.utils", "mlflow.store.model_registry.abstract_store"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
