"""Where an encoder's files are, and which weights they hold. Only safetensors are ever loaded."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from geolip_data.core.errors import DataError, listing
from geolip_data.core.hub import download

TOKENIZER = (
    *("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model", "spm.model"),
    *("sentencepiece.model", "sentencepiece.bpe.model"),
)
PROCESSOR = ("preprocessor_config.json", "processor_config.json")
# All that can change an encoder's output.
FILES = (
    *("config.json", "model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    *(*TOKENIZER, "tokenizer_config.json", "merges.txt", *PROCESSOR),
    *("special_tokens_map.json", "added_tokens.json", "config_sentence_transformers.json"),
    *("modules.json", "sentence_*_config.json", "[0-9]_*/config.json", "[0-9]_*/model.safetensors"),
)


class EncoderFiles:
    """A folder, or a name on the Hugging Face Hub, which is asked only for what is not here.

    One that `is_plain` is known by its weights alone, and run without its own library's additions.
    """

    def __init__(self, name: str, device: str = "cpu", is_plain: bool = False) -> None:
        self.name, self.device, self.is_plain = name, device, is_plain
        self.is_local = (folder := Path(name).expanduser()).is_dir()
        self.folder = folder if self.is_local else downloaded(name) or _download(name)
        if lacking := _lacking(self.folder):
            raise DataError(f"data.encoder: {name} lacks {lacking}.")
        kinds = {"text": TOKENIZER, "image": PROCESSOR}
        self.reads = {kind for kind, names in kinds.items() if _files(self.folder, names)}

    @classmethod
    def of(cls, info: Mapping[str, Any], device: str = "cpu") -> Self:
        """The one that `info` names, which must be the same if that has its digest."""
        encoder = cls(cls.name_in(info), device=device, is_plain="encoder_is_plain" in info)
        if info.get("encoder_digest", encoder.digest) != encoder.digest:
            raise DataError(
                f"{encoder.name} no longer holds the encoder that the model trained on."
            )
        return encoder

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
        """Identifies it, wherever it is kept."""
        paths = _files(self.folder, ["*.safetensors"]) if self.is_plain else self.paths()
        return hashlib.sha256("".join(map(_file_digest, paths)).encode()).hexdigest()[:16]

    def paths(self) -> list[Path]:
        """All that is needed to load it."""
        return _files(self.folder, FILES)

    def copy_to(self, folder: Path, private: bool = False) -> "EncoderFiles":
        """A `private` copy has no path in its settings, and so may have another digest."""
        others = _files(self.folder, ["*.safetensors"] * (self.is_plain and not private))
        for path in {*self.paths(), *others}:
            (copy := folder / path.relative_to(self.folder)).parent.mkdir(
                parents=True, exist_ok=True
            )
            if private and "config" in path.name:
                copy.write_text(json.dumps(without_paths(json.loads(path.read_bytes())), indent=2))
            else:
                shutil.copyfile(path, copy)
        return EncoderFiles(str(folder), is_plain=self.is_plain)

    def pretrained(self, kind: str, unneeded: str) -> Any:
        """As the class `kind` of transformers. Only weights that match `unneeded` may be absent."""
        with self.loading() as transformers:
            model, report = getattr(transformers, kind).from_pretrained(
                self.folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(key for key in report["missing_keys"] if not re.search(unneeded, key)):
            raise DataError(f"data.encoder: {self.name} lacks the weights {listing(missing, 3)}.")
        return model

    @contextmanager
    def loading(self, library: str = "transformers") -> Iterator[Any]:
        """Gives the library, quietened, and names this encoder in any failure."""
        try:
            transformers, module = map(import_module, ("transformers", library))
        except ImportError:
            raise DataError(
                f"This encoder needs {library}. In a checkout, run: pip install '.[pretrained]'"
            ) from None
        logging = transformers.logging
        level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield module
        except DataError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise DataError(f"data.encoder: cannot load {self.name}: {error}") from error
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()


def without_paths(settings: Any) -> Any:
    """The libraries note in an encoder's settings where they read it from."""
    if not isinstance(settings, dict):
        return settings
    noted = ("name_or_path", "_file", "_dir")
    return {k: without_paths(v) for k, v in settings.items() if not str(k).endswith(noted)}


def downloaded(name: str) -> Path | None:
    """The folder in which the Hub's client has all of this encoder already."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(**_request(name), local_files_only=True))
    except OSError:
        return None
    return None if _lacking(folder) else folder


def _download(name: str) -> Path:
    return download(f"data.encoder: {name} is not a folder, and", **_request(name))


def _request(name: str) -> dict[str, Any]:
    if not (match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", name)):
        raise DataError(f"data.encoder: {name} is neither a folder nor a name like OWNER/MODEL.")
    return {"repo_id": match[1], "revision": match[2], "allow_patterns": list(FILES)}


def _lacking(folder: Path) -> str | None:
    if not ((folder / "config.json").is_file() and any(folder.glob("*.safetensors"))):
        return "config.json or safetensors weights"
    if not _files(folder, (*TOKENIZER, *PROCESSOR)):
        return "a tokenizer's files, or an image processor's"
    totals = [int(path.stem.rpartition("-")[2]) for path in folder.glob("model-*-of-*.safetensors")]
    return "some of its weights' files" if totals and len(totals) < totals[0] else None


def _files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _file_digest(path: Path) -> str:
    # The hub's cache names each large file by its SHA-256, which saves reading gigabytes.
    if (target := path.resolve()).parent.name == "blobs" and len(target.name) == 64:
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
