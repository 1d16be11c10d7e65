"""A pretrained model of text or images, from raw input to the states of its tokens or patches."""

import inspect
import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geolip_data.core.errors import DataError
from geolip_data.core.places import Span, covering
from geolip_data.encoders.files import PROCESSOR, EncoderFiles
from geolip_data.encoders.top import TopLayers
from geolip_data.portable.states import WINDOW, Encoded, Windows, bins, image_states, text_states

E5 = re.compile(r"(?i)(\b|_)e5(\b|_)[^/]*( |$)")


class FrozenEncoder(EncoderFiles):
    """Its weights are loaded only when there is something to encode."""

    @classmethod
    def of(cls, info: Mapping[str, Any], device: str = "cpu") -> Self:
        """A trained model's own, with the prompt that it had."""
        encoder = super().of(info, device)
        encoder.prompt = info.get("encoder_prompt", "")
        return encoder

    @property
    def pin(self) -> dict[str, Any]:
        return super().pin | {"encoder_prompt": self.prompt}

    @cached_property
    def prompt(self) -> str:
        """What goes before each text. E5 was trained with a prompt that its files do not name."""
        about = self._json("config_sentence_transformers.json")
        prompts = about.get("prompts") or {}
        names = f"{self.name} {self._json('config.json').get('_name_or_path')}"
        is_e5 = bool(E5.search(names)) or prompts.get("query") == "query: "
        own = prompts.get(about.get("default_prompt_name")) or "query: " * is_e5
        return "" if self.is_plain else own

    @property
    def crops(self) -> bool:
        return bool(self._processor.get("do_center_crop"))

    def unknown_share(self, texts: Iterable[str]) -> float:
        """The share of the characters for which the tokenizer has no token."""
        found = self._tokenized(texts, return_offsets_mapping=self.tokenizer.is_fast)
        is_unknown = np.concatenate(found["input_ids"]) == self.tokenizer.unk_token_id
        sizes = [end - start for row in found.get("offset_mapping", ()) for start, end in row]
        return float(np.average(is_unknown, weights=sizes or None)) if any(is_unknown) else 0

    @cached_property
    def windows(self) -> Windows:
        bare, prompt = self._tokenized(["a", self.prompt])["input_ids"]
        whole, unknown = self.tokenizer("a")["input_ids"], self.tokenizer.unk_token_id or 0
        start = next(n for n in range(len(whole)) if whole[n : n + len(bare)] == bare)
        head, tail = whole[:start], whole[start + len(bare) :]
        return Windows(head, prompt, tail, self._window, unknown, self.is_plain)

    def ids(self, texts: Iterable[str]) -> list[list[int]]:
        """With the prompt, and without the special tokens."""
        return self._tokenized(self.prompt + text for text in texts)["input_ids"]

    def cut(self, texts: Iterable[str], max_length: int) -> list[list[list[int]]]:
        """The ids of each text, in windows that each have the special tokens."""
        return [self.windows.of(ids, max_length) for ids in self.ids(texts)]

    def text_states(
        self, texts: Iterable[str], max_length: int, layers: int | None = None, below: int = 0
    ) -> list[Encoded]:
        """With `layers`, they are the mean of so many top layers, and those of the words alone.
        With `below`, they are what goes into so many top layers."""
        encode = partial(self._arrays, layers, below)
        return text_states(self.ids(texts), self.windows, encode, max_length, bool(layers))

    def text_spans(self, text: str, max_length: int, layers: int | None = None) -> list[Span]:
        """The characters of `text` behind each of its states. A special token has an empty span."""
        if not self.tokenizer.is_fast:
            raise DataError(f"The tokenizer of {self.name} cannot say where its tokens lie.")
        found = self._tokenized([self.prompt + text], return_offsets_mapping=True)
        shift, none, windows = len(self.prompt), [(0, 0)], self.windows
        own = [(max(0, a - shift), max(0, b - shift)) for a, b in found["offset_mapping"][0]]
        head, tail = none * len(windows.head), none * len(windows.tail)
        parts = (head + part + tail or none for part in windows.parts(own, max_length))
        spans = [span for each in parts for span in (windows.words(each) if layers else each)]
        return [covering(spans[a:b]) for a, b in bins(len(spans), max_length, bool(layers))]

    def image_states(
        self, images: np.ndarray, layers: int | None = None, below: int = 0
    ) -> list[Encoded]:
        """With `layers`, the states are those of the patches alone."""
        return image_states(images, partial(self._arrays, layers, below), bool(layers))

    @torch.no_grad()
    def run(self, model: Any, inputs: Tensor, **options: Any) -> Any:
        """The output of `model`, which is of this encoder's kind, for ids or for uint8 images."""
        inputs = inputs.to(self.device)
        if inputs.dtype != torch.uint8:
            model = getattr(model, "text_model", model)
            return model(input_ids=inputs, attention_mask=torch.ones_like(inputs), **options)
        if "image" not in self.reads:
            raise DataError(f"data.encoder: {self.name} is not a model of images.")
        model = getattr(model, "vision_model", model)
        mean, std = (
            inputs.new_tensor(self._processor.get(key, 0.5), dtype=torch.float32).view(-1, 1, 1)
            for key in ("image_mean", "image_std")
        )
        takes = inspect.signature(model.forward).parameters
        if "interpolate_pos_encoding" in takes:
            options["interpolate_pos_encoding"] = True
        if "noise" in takes:  # by which a masked autoencoder shuffles its patches
            patches = math.prod(side // model.config.patch_size for side in inputs.shape[2:])
            options["noise"] = (
                torch.arange(0.0, patches).to(self.device).expand(inputs.shape[0], -1)
            )
        try:
            return model(pixel_values=(inputs.expand(-1, 3, -1, -1) / 255 - mean) / std, **options)
        except (ValueError, RuntimeError) as error:
            raise DataError(f"{self.name} cannot take this data.image_size: {error}") from error

    @cached_property
    def model(self) -> Any:
        return self._encoding_part(self.pretrained("AutoModel", "pooler|head"))

    def top_config(self, count: int) -> dict[str, Any]:
        """For the `TopLayers` that stand for its last `count` layers."""
        depth = getattr(self.model.config, "num_hidden_layers", 0)
        if count > depth:
            raise DataError(f"data.encoder_layers is {count}, but {self.name} has {depth} layers.")
        return self._json("config.json") | {"num_hidden_layers": count}

    @torch.no_grad()
    def top_weights(self, config: dict[str, Any]) -> dict[str, Tensor]:
        """They are checked to give the encoder's own output, since architectures differ."""
        count = config["num_hidden_layers"]
        skipped, own = self.model.config.num_hidden_layers - count, self.model.state_dict()
        sample = torch.arange(3 * 64 * 64).view(1, 3, 64, 64).byte()
        sample = torch.tensor(self.cut(["a b c"], WINDOW)[0]) if "text" in self.reads else sample
        output = self.run(self.model, sample, output_hidden_states=True)
        try:
            top = TopLayers(config).to(self.device).eval()
            top.model.load_state_dict({k: own[_raised(k, skipped)] for k in top.model.state_dict()})
            states = top(output.hidden_states[-count - 1], None)
            is_same = torch.allclose(states, output.last_hidden_state, atol=1e-3)
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
            is_same = False
        if not is_same:
            raise DataError(
                f"The top layers of {self.name} cannot run alone. Set data.encoder_layers=0."
            )
        return top.cpu().state_dict()

    def untrained(self) -> Any:
        """The same network with random weights."""
        with self.loading() as transformers, torch.random.fork_rng([]):
            torch.manual_seed(0)
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        return self._encoding_part(model)

    @torch.no_grad()
    def encode(self, inputs: Tensor, layers: int | None, below: int) -> tuple[Tensor, ...]:
        """As `portable.states.Encode`, on tensors."""
        if inputs.dtype != torch.uint8 and self.sentences is not None:
            ids = inputs.to(self.device)
            features: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            if self.prompt:
                features["prompt_length"] = sum(map(len, self.windows[:3])) - 1
            self.sentences[0].model.config.output_hidden_states = bool(layers or below)
            output = self.sentences(features)
            states, embeddings = output["token_embeddings"], output["sentence_embedding"]
            hidden = output.get("all_layer_embeddings")
        else:
            output = self.run(self.model, inputs, output_hidden_states=bool(layers or below))
            states, hidden, embeddings = output.last_hidden_state, output.hidden_states, None
            kind = "visual" if inputs.dtype == torch.uint8 else "text"
            if not self.is_plain and (project := getattr(self.model, f"{kind}_projection", None)):
                embeddings = project(output.pooler_output)
        top = [each for each in (hidden or ())[-(layers or 1) : -1] if each.shape == states.shape]
        *top, states = (t.flatten(2).mT if t.ndim == 4 else t for t in (*top, states))  # if a map
        last = kept = states.clamp(-6e4, 6e4).half()
        if below:
            kept = hidden[-below - 1].clamp(-6e4, 6e4).half()
        elif layers:
            normed = torch.stack([F.layer_norm(each, each.shape[-1:]) for each in (*top, states)])
            kept = normed.mean(0).half()
        embeddings = last.float().mean(1) if embeddings is None else embeddings.float()
        return kept, last[:, 0].clone(), embeddings

    def _arrays(self, layers: int | None, below: int, inputs: np.ndarray) -> list[np.ndarray]:
        return [each.cpu().numpy() for each in self.encode(torch.tensor(inputs), layers, below)]

    def _encoding_part(self, model: Any) -> Any:
        if getattr(model.config, "is_encoder_decoder", False):
            model = model.get_encoder()
        if hasattr(model.config, "mask_ratio"):
            model.config.mask_ratio = 0.0
        return model.to(self.device, torch.float32).eval()

    @cached_property
    def sentences(self) -> Any:
        """The model with its own pooling, if it is one of sentence-transformers'."""
        if self.is_plain or not (self.folder / "modules.json").is_file():
            return None
        with self.loading("sentence_transformers") as library:
            for file in self.folder.glob("[0-9]*/*.bin"):
                if not any(file.parent.glob("*.safetensors")):
                    raise DataError(f"data.encoder: {file} is a pickle. Only safetensors are read.")
            options = {"use_safetensors": True, "dtype": torch.float32}
            return library.SentenceTransformer(
                str(self.folder), device=self.device, local_files_only=True, model_kwargs=options
            ).eval()

    @cached_property
    def tokenizer(self) -> Any:
        if "text" not in self.reads:
            raise DataError(f"data.encoder: {self.name} is not a model of text.")
        if self.sentences is not None:
            return self.sentences.tokenizer
        with self.loading() as transformers:
            return transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    @cached_property
    def _window(self) -> int:
        """RoBERTa's first two positions are not for text."""
        about, own = self._json("config.json"), self.tokenizer.model_max_length
        about = about.get("text_config") or about
        positions = about.get("max_position_embeddings") or about.get("n_positions") or WINDOW
        return min(own, positions - 2 * ("roberta" in about.get("model_type", "") or own > 10**6))

    @cached_property
    def _processor(self) -> dict[str, Any]:
        own, shared = map(self._json, PROCESSOR)
        return own or shared.get("image_processor", {})

    def _tokenized(self, texts: Iterable[str], **options: Any) -> Any:
        encodable = [text.encode(errors="replace").decode() for text in texts]
        return self.tokenizer(encodable, add_special_tokens=False, verbose=False, **options)

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads(path.read_bytes()) if (path := self.folder / name).is_file() else {}
        except ValueError as error:
            raise DataError(f"data.encoder: {path} is damaged: {error}") from None


def _raised(name: str, layers: int) -> str:
    """The name of the same weight, so many layers higher."""
    return re.sub(r"(?<=\.)\d+(?=\.)", lambda number: str(int(number[0]) + layers), name, count=1)
