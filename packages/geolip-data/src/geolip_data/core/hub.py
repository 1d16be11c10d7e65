"""A data set or a model on the Hugging Face Hub, as a folder in the Hub's own cache."""

import re
from pathlib import Path
from typing import Any

from geolip_data.core.errors import DataError

ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/+(.*?))?/*")


def is_on_hub(source: str | Path) -> bool:
    return isinstance(source, str) and source.startswith("hf://")


def fetch(source: str | Path) -> Path:
    if not (match := ADDRESS.fullmatch(str(source))) or ".." in (match[3] or "").split("/"):
        raise DataError(
            f"data.source: {source} should be hf://datasets/OWNER/NAME, which @REVISION and "
            "/PATH may follow."
        )
    name, revision, inside = match.groups()
    wanted = [inside, f"{inside}/*"] if inside else None
    request = {"repo_id": name, "revision": revision, "allow_patterns": wanted}
    return download(f"data.source: {source}", repo_type="dataset", **request) / (inside or "")


def download(subject: str, **request: Any) -> Path:
    """`subject` begins the message of a failure."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(**request))
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"{subject} cannot be downloaded: {reason}") from error
