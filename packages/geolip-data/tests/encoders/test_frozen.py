"""Tiny random encoders of each family give what their own libraries give."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from geolip_data import DataError, load_images, load_text
from geolip_data.encoders import FrozenEncoder, downloaded

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 32}
VISION = SMALL | {"image_size": 16, "patch_size": 4}
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] query : the old red cat dog".split()  # noqa: SIM905
WHOLE = {"val_fraction": 0, "test_fraction": 0}


@pytest.fixture
def bert(tmp_path):
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=16, **SMALL)
    transformers.BertModel(config).save_pretrained(folder := tmp_path / "bert")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@pytest.fixture
def read(tmp_path):
    def read(encoder, texts=("the cat", "old red dog"), **settings):
        rows = [f"{text},{'ab'[n % 2]}" for n, text in enumerate(texts)]
        (path := tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]), "utf-8")
        return load_text(path, encoder=str(encoder), cache=tmp_path, **WHOLE | settings)

    return read


def embeddings(data):
    return data.train.sample(len(data.train))["summary"][:, data.info["widths"][0] :]


def test_a_change_to_any_file_that_counts_makes_another_encoder(bert, read, tmp_path):
    other = shutil.copytree(bert, tmp_path / "other")
    assert read(other).info["encoder_digest"] == read(bert).info["encoder_digest"]
    config = json.loads((other / "config.json").read_text()) | {"num_hidden_layers": 1}
    (other / "config.json").write_text(json.dumps(config))
    assert not torch.allclose(embeddings(read(other)), embeddings(read(bert)), atol=1e-4)


def test_an_encoder_without_its_tokenizer_is_refused_and_is_no_finished_download(
    bert, read, tmp_path, monkeypatch
):
    snapshot = tmp_path / "hub/models--a--bert/snapshots" / (revision := "0" * 40)
    shutil.copytree(bert, snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert downloaded(f"a/bert@{revision}") == snapshot
    for file in [*snapshot.glob("tokenizer*"), *snapshot.glob("vocab*")]:
        file.unlink()
    assert downloaded(f"a/bert@{revision}") is None
    with pytest.raises(DataError, match="lacks a tokenizer"):
        read(snapshot)


@pytest.mark.parametrize("max_length", [8, 128])
def test_a_text_longer_than_the_encoders_positions_is_read_to_its_end(bert, read, max_length):
    data = read(
        bert, [f"{'the old red ' * 20}{end}" for end in ("cat", "dog")], max_length=max_length
    )
    batch = data.train.sample(2)
    assert batch["length"].tolist() == [min(max_length, 61 + 2 * 6)] * 2
    assert not torch.allclose(*batch["states"][:, -2:]) and not torch.allclose(*embeddings(data))


def test_an_encoder_that_cannot_read_a_script_is_not_used_and_says_so(bert, read):
    data = read(bert, ["คืนเงิน ครับ", "จัดส่ง วันนี้"])
    assert list(data.info["inputs"]) == ["tokens"] and "cannot read 100%" in " ".join(data.notes)


@pytest.mark.parametrize(("name", "pooling"), [("e5-tiny", "mean"), ("other", "cls")])
def test_a_sentence_transformer_gives_its_own_embedding(bert, read, tmp_path, name, pooling):
    library = pytest.importorskip("sentence_transformers")
    parts = library.sentence_transformer.modules
    own = [parts.Transformer(str(bert)), parts.Pooling(32, pooling), parts.Dense(32, 8)]
    (model := library.SentenceTransformer(modules=own)).save(
        str(tmp_path / name), create_model_card=False
    )
    texts = [f"{'query: ' * ('e5' in name)}{text}" for text in ("the cat", "old red dog")]
    expected = model.encode(texts, convert_to_tensor=True, normalize_embeddings=True).cpu()
    assert torch.allclose(embeddings(read(tmp_path / name)), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["mae", "clip"])
def test_an_image_model_gives_its_own_embedding_of_a_wide_photo(bert, tmp_path, family):
    photos = []
    for n in range(2):
        small = np.random.default_rng(n).integers(256, size=(16, 48 if family == "clip" else 16, 3))
        (tmp_path / f"photos/{n}").mkdir(parents=True)
        photos.append(Image.fromarray(small.astype(np.uint8)))
        photos[-1].save(tmp_path / f"photos/{n}/a.png")
    if family == "clip":
        config = transformers.CLIPConfig(text_config=SMALL, vision_config=VISION, projection_dim=8)
        model, sides = transformers.CLIPModel(config).eval(), {"height": 16, "width": 16}
        images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=sides)
        tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
        transformers.CLIPProcessor(images, tokenizer).save_pretrained(tmp_path / family)
        expected = model.get_image_features(**images(photos, return_tensors="pt")).pooler_output
    else:
        model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)).eval()
        (images := transformers.ViTImageProcessor(size=16)).save_pretrained(tmp_path / family)
    model.save_pretrained(tmp_path / family)
    if family == "mae":
        model.config.mask_ratio = 0.0
        expected = model(**images(photos, return_tensors="pt")).last_hidden_state.mean(1)
    settings = {"encoder": str(tmp_path / family), "image_size": 16, **WHOLE}
    data = load_images(tmp_path / "photos", cache=tmp_path, **settings)
    assert data.train.sample(2)["length"].tolist() == [17, 17]
    assert torch.allclose(embeddings(data), F.normalize(expected), atol=2e-3)
    assert FrozenEncoder.of(data.info, "cpu").crops == (family == "clip")
