"""A pretrained model of text or images, from raw input to the states of its tokens or patches."""

import inspect
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from geolip_data.core.errors import DataError, listing
from geolip_data.encoders.files import EncoderFiles

TOKENS_PER_PASS = 4096


class FrozenEncoder(EncoderFiles):
    """Its weights are loaded only when there is something to encode."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        super().__init__(name)
        self.device = device

    @property
    def reads_images(self) -> bool:
        return (self.folder / "preprocessor_config.json").is_file()

    def tokenize(self, texts: Sequence[str], max_length: int) -> tuple[list[list[int]], int]:
        """Each text's ids, and how many texts were cut."""
        tokenizer = self._tokenizer
        limit = min(max_length, tokenizer.model_max_length)
        whole = [text.encode(errors="replace").decode() for text in texts]
        rows = tokenizer(whole, truncation=True, max_length=limit)["input_ids"]
        return [row or [tokenizer.unk_token_id or 0] for row in rows], sum(
            len(r) == limit for r in rows
        )

    def text_states(self, rows: Sequence[list[int]]) -> list[Tensor]:
        """(L, D) in float16 for each row of ids. Rows of a length go together, unpadded."""
        states: dict[int, Tensor] = {}
        for length in set(map(len, rows)):
            places = torch.tensor([place for place, row in enumerate(rows) if len(row) == length])
            for chunk in map(Tensor.tolist, places.split(max(1, TOKENS_PER_PASS // length))):
                ids = torch.tensor([rows[place] for place in chunk])
                states.update(zip(chunk, self._last(self.run(self.model, ids)), strict=True))
        return [states[place] for place in range(len(rows))]

    def image_states(self, images: Tensor) -> list[Tensor]:
        """Likewise for uint8 (N, C, H, W)."""
        return [
            row for chunk in images.split(16) for row in self._last(self.run(self.model, chunk))
        ]

    @torch.no_grad()
    def run(self, model: Any, inputs: Tensor, **options: Any) -> Any:
        """The output of `model`, which is of this encoder's kind, for ids or for uint8 images."""
        inputs = inputs.to(self.device)
        if inputs.dtype != torch.uint8:
            return model(input_ids=inputs, attention_mask=torch.ones_like(inputs), **options)
        if not self.reads_images:
            raise DataError(f"data.encoder: {self.name} is not a model of images.")
        about = json.loads((self.folder / "preprocessor_config.json").read_bytes())
        mean, std = (
            inputs.new_tensor(about.get(key, 0.5), dtype=torch.float32).view(-1, 1, 1)
            for key in ("image_mean", "image_std")
        )
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            options["interpolate_pos_encoding"] = True
        try:
            return model(pixel_values=(inputs.expand(-1, 3, -1, -1) / 255 - mean) / std, **options)
        except (ValueError, RuntimeError) as error:
            raise DataError(
                f"{self.name} cannot encode at this data.image_size: {error}"
            ) from error

    @cached_property
    def model(self) -> Any:
        with self.loading() as transformers:
            model, report = transformers.AutoModel.from_pretrained(
                self.folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(
            k for k in report["missing_keys"] if "pooler" not in k and "head" not in k
        ):
            raise DataError(f"data.encoder: {self.name} lacks the weights {listing(missing, 3)}.")
        return self._encoding_part(model)

    def untrained(self) -> Any:
        """The same network with random weights."""
        with self.loading() as transformers, torch.random.fork_rng([]):
            torch.manual_seed(0)
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        return self._encoding_part(model)

    def _encoding_part(self, model: Any) -> Any:
        if getattr(model.config, "is_encoder_decoder", False):
            model = model.get_encoder()
        return getattr(model, "vision_model", model).to(self.device, torch.float32).eval()

    @cached_property
    def _tokenizer(self) -> Any:
        if self.reads_images:
            raise DataError(f"data.encoder: {self.name} is not a model of text.")
        with self.loading() as transformers:
            return transformers.AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)

    @staticmethod
    def _last(output: Any) -> Tensor:
        states = output.last_hidden_state
        states = states.flatten(2).mT if states.ndim == 4 else states  # a convolutional map
        return states.clamp(-6e4, 6e4).half().cpu()
