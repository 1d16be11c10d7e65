"""What an archive leaves out, unless it is a backup: paths, hosts, logs and rows."""

import json
import re
from pathlib import Path
from typing import Any

import torch
import yaml

from geolip_data.encoders import without_paths
from geolip_experiments import archive
from geolip_experiments.config import Config, flatten
from geolip_experiments.home import Home
from geolip_experiments.privacy import by_name_alone, from_the_data, without_rows
from geolip_experiments.tracking.store import (
    CONFIG_ARTIFACT,
    DATA_ARTIFACT,
    PARENT_ARTIFACT,
    WEIGHTS_ARTIFACT,
)

_MACHINE = ("worker.", "mlflow.user", "mlflow.source.name", "platform")
_FOLDERS = re.compile(r"(?<![\w.:/])/(?:[^/\s'\"]+/)+(?=[^/\s])")  # of any other path in a message


class Redaction:
    """The rows' identities stay, so that the copy resumes and is never scored on training rows."""

    def __init__(self, config: Config, home: Home) -> None:
        self.names = by_name_alone(flatten(config)) | {str(home.path): "GEOLIP_HOME"}
        self.from_data = dict.fromkeys(["a hash of each row", "the name of the data's file"])

    def values(self, value: Any, key: str = "") -> Any:
        """JSON, with each of our own paths cut to its last part."""
        if isinstance(value, dict):
            kept = {k: v for k, v in value.items() if not str(k).startswith(_MACHINE)}
            return {k: self.values(v, str(k)) for k, v in kept.items()}
        if isinstance(value, list | tuple):
            return [self.values(each, key) for each in value]
        if not isinstance(value, str) or "/" not in value:
            return value
        for path in sorted(self.names, key=len, reverse=True):
            value = value.replace(path, self.names[path])
        is_message = key.endswith(("reason", "outcome", "note.content", "traceback"))
        return _FOLDERS.sub("", value) if is_message else value

    def artifact(self, name: str, path: Path) -> bytes | None:
        """None leaves it out."""
        if name.startswith("logs/"):
            return None
        content = path.read_bytes()
        if name == CONFIG_ARTIFACT:
            return yaml.safe_dump(self.values(yaml.safe_load(content)), sort_keys=False).encode()
        if name == DATA_ARTIFACT:
            return json.dumps(json.loads(content) | {"examples": [], "notes": []}).encode()
        return (
            self._weights(content, name) if name in (WEIGHTS_ARTIFACT, PARENT_ARTIFACT) else content
        )

    def checkpoint(self, content: bytes) -> bytes:
        header, groups = archive.unpack(content, "A checkpoint", archive.CHECKPOINT_FORMAT)
        for name, fold in groups.get("folds", {}).items():
            inner = bytearray(self.checkpoint(fold.numpy().tobytes()))
            groups["folds"][name] = torch.frombuffer(inner, dtype=torch.uint8)
        for tensors in groups.values():
            tensors.pop("neighbours", None)
        return archive.pack(header, groups)

    def _weights(self, content: bytes, what: str) -> bytes:
        """They keep their format, and their task's code is not run."""
        header, groups = archive.unpack(content, what)
        self.names |= by_name_alone(header["config"])
        groups.pop("held_out", None)
        info, weights = header["info"], groups.get("network", {})
        if header["format"] > 1:  # the first format's network cannot do without its rows
            info, groups["network"] = without_rows(info, weights)
        if "encoder_top" in info:
            info["encoder_top"] = without_paths(info["encoder_top"])
        self.from_data |= dict.fromkeys(from_the_data(info, header["config"]))
        return archive.pack(self.values(header | {"info": info}), groups)
