"""Where an encoder's files are, and which weights they hold. Only safetensors are ever loaded."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from geolip_data.core.errors import DataError

WEIGHTS = ("model.safetensors", "model-*.safetensors")
FILES = (*WEIGHTS, "*.json", "*.txt", "*.model")


class EncoderFiles:
    """A folder, or a name on the Hugging Face Hub, which is asked only for what is not here."""

    def __init__(self, name: str) -> None:
        self.name, folder = name, Path(name).expanduser()
        self.is_local = folder.is_dir()
        self.folder = folder if self.is_local else downloaded(name) or _download(name)
        if not _complete(self.folder):
            raise DataError(
                f"data.encoder: {name} should hold config.json and safetensors weights."
            )

    @staticmethod
    def name_in(info: Mapping[str, Any]) -> str:
        """Of a trained model's encoder: the copy that came with it, or its pinned revision."""
        revision = info.get("encoder_revision")
        return info.get("encoder_copy") or info["encoder"] + (f"@{revision}" if revision else "")

    @property
    def pin(self) -> dict[str, Any]:
        """For a model's `info`."""
        name = str(self.folder.absolute()) if self.is_local else self.name.partition("@")[0]
        revision = None if self.is_local else self.folder.name
        return {"encoder": name, "encoder_revision": revision, "encoder_digest": self.digest}

    @cached_property
    def digest(self) -> str:
        """Identifies the weights, wherever they are kept."""
        digests = "".join(map(_file_digest, sorted(self.folder.glob("*.safetensors"))))
        return hashlib.sha256(digests.encode()).hexdigest()[:16]

    def paths(self) -> list[Path]:
        """All that is needed to load it."""
        return [
            path for pattern in ("*.safetensors", *FILES[2:]) for path in self.folder.glob(pattern)
        ]

    def check_same(self, digest: str) -> None:
        if digest != self.digest:
            raise DataError(f"{self.name} no longer holds the encoder that the model trained on.")

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Gives `transformers`, quietened, and names this encoder in any failure."""
        try:
            import transformers
        except ImportError:
            raise DataError(
                "An encoder needs transformers. In a checkout, run: pip install '.[pretrained]'"
            ) from None
        logging = transformers.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except DataError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise DataError(f"data.encoder: cannot load {self.name}: {error}") from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()


def downloaded(name: str) -> Path | None:
    """The folder in which the Hub's client has this encoder already."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _parts(name)
    config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if isinstance(config, str) and _complete(folder := Path(config).parent):
        others = (path.name for path in folder.iterdir())
        if any(re.match("tokenizer|vocab|preprocessor|spiece", other) for other in others):
            return folder
    return None


def _parts(name: str) -> tuple[str, str | None]:
    if not (match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", name)):
        raise DataError(f"data.encoder: {name} is neither a folder nor a name like OWNER/MODEL.")
    return match[1], match[2]


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, revision = _parts(name)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(FILES)))
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        reason = str(error).strip().partition("\n")[0]
        raise DataError(
            f"data.encoder: {name} is not a folder, and cannot be downloaded: {reason}"
        ) from error


def _complete(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _file_digest(path: Path) -> str:
    # The hub's cache names each large file by its SHA-256, which saves reading gigabytes.
    if (target := path.resolve()).parent.name == "blobs" and len(target.name) == 64:
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
