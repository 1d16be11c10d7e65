import random
import shutil

import polars as pl
import pytest
import torch

from geolip_data import DataError
from geolip_data.memory import save_data
from geolip_data.protein.assays import read_assay
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.loading import load_proteins
from geolip_data.protein.rows import variant_rows
from geolip_data.protein.variants import AMINO_ACIDS, every_substitution, read_fasta

ESM = "facebook/esm2_t6_8M_UR50D"
WILD = "MQIFVKTLTG"
CLEAN = "mutant,score\nQ2A,0.5\nI3V:G10D,-1.25\nK6R,2.0\n"
VARIANTS = [((1, 0),), ((2, 17), (9, 2)), ((5, 14),)]


@pytest.fixture(scope="module")
def encoder():
    try:
        encoder = Encoder(ESM)
        encoder.encode("MQ", [])
    except DataError as error:
        pytest.skip(f"{ESM} cannot be loaded: {error}")
    return encoder


def write(folder, text=CLEAN, wild=WILD, name="assay"):
    folder.mkdir(exist_ok=True)
    (path := folder / f"{name}.csv").write_bytes(text.encode())
    if wild:
        path.with_suffix(".fasta").write_text(f">{name}\n{wild}\n")
    return path


def protein(length, seed=0):
    return "".join(random.Random(seed).choices(AMINO_ACIDS, k=length))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Mutant;Score\nQ2A;0,5\nI3V:G10D;-1,25\nK6R;2,0\n",
        "My scan\n\nMUTANT , score\n q2a , 0.5\n\nG10D:I3V,-1.25\nK6R,2.0\n,\n",
        "score\tmutant\n0.5\tQ2A\n-1.25\tI3V:G10D\n2.0\tK6R\n",
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    assay = read_assay(write(tmp_path, text))
    assert (assay.variants, assay.scores) == (VARIANTS, [0.5, -1.25, 2])


def test_proteingym_files_carry_their_wild_type(tmp_path):
    text = "mutant,mutated_sequence,DMS_score,DMS_score_bin\nI3V:G10D,MQVFVKTLTD,0.3,1\n"
    assay = read_assay(write(tmp_path, text, wild=None))
    assert (assay.sequence, assay.scores) == (WILD, [0.3])


def test_a_sequence_column_is_the_wild_type_if_all_rows_share_it(tmp_path):
    text = f"sequence,mutant,score\n{WILD},Q2A,0.5\n{WILD},K6R,2\n"
    assert read_assay(write(tmp_path, text, wild=None)).sequence == WILD
    with pytest.raises(DataError, match="no wild type"):
        read_assay(write(tmp_path, text + "MQ,M1A,1\n", wild=None))


def test_a_wrong_numbering_names_the_row_both_residues_and_the_offset(tmp_path):
    path = write(tmp_path, "\ufeff,mutant,0,2500\n0,M3A,9,1\n1,Q4A,9,2\n2,G12A,9,3\n")
    with pytest.raises(DataError, match=r"data\.label_column.*'2500'"):
        read_assay(path)
    with pytest.raises(DataError, match=r"line 2: M3A expects M at 3.* has I\..*data\.offset=2"):
        read_assay(path, label_column="2500")
    assay = read_assay(path, label_column="2500", offset=2)
    assert (assay.variants, assay.scores) == ([((0, 0),), ((1, 0),), ((9, 0),)], [1, 2, 3])


def test_every_skipped_row_is_noted(tmp_path):
    assay = read_assay(write(tmp_path, CLEAN + "Q2*,1\nQ2Q,1\nQ2C,NA\nQ2del,0\nQ2A,1\n"))
    notes = " ".join(assay.notes)
    assert (assay.variants, assay.scores) == (VARIANTS, [0.75, -1.25, 2])
    assert "2 of 8 rows (not a substitution like A24G), at line 5, 8." in notes
    assert "(the same as the wild type), at line 6." in notes
    assert "(no score), at line 7." in notes
    assert "1 rows repeat" in notes


@pytest.mark.parametrize(
    ("text", "wild", "message"),
    [
        (CLEAN, None, r"data\.fasta"),
        (CLEAN, "MQI-FVK", "'-' at position 4"),
        (CLEAN, "ACGT" * 9, "DNA"),
        (CLEAN + "A11G,1\n", WILD, "line 5.* runs from 1 to 10"),
        (CLEAN + "Q2A:Q2C,1\n", WILD, "line 5.* twice"),
        ("mutant,score\nQ2*,1\n", WILD, "no substitution"),
    ],
)
def test_bad_assays_are_refused(tmp_path, text, wild, message):
    with pytest.raises(DataError, match=message):
        read_assay(write(tmp_path, text, wild))


def test_one_fasta_can_hold_every_wild_type(tmp_path):
    (fasta := tmp_path / "all.fa").write_bytes(
        b"\xef\xbb\xbf>other x\r\nMKX\r\n\r\n>assay\r\nmqifv\r\nKTLTG*\r\n"
    )
    assert read_fasta(fasta) == {"other": "MKX", "assay": WILD}
    assert read_assay(write(tmp_path, wild=None), fasta=str(fasta)).sequence == WILD
    assert len(list(every_substitution("MKX"))) == 38


def masked_ratio(encoder, tokens, position, old, new):
    tokens = tokens.clone()
    tokens[position] = encoder._vocabulary["<mask>"]
    with torch.no_grad():
        logits = encoder._model(tokens[None]).logits[0, position]
    return (logits[encoder._vocabulary[new]] - logits[encoder._vocabulary[old]]).item()


def test_zero_shot_is_the_masked_marginal_summed_over_substitutions(encoder):
    from transformers import AutoTokenizer

    tokens = torch.tensor(AutoTokenizer.from_pretrained(encoder.folder)(WILD)["input_ids"])
    (row,) = variant_rows(encoder, WILD, [VARIANTS[1]])
    parts = masked_ratio(encoder, tokens, 3, "I", "V"), masked_ratio(encoder, tokens, 10, "G", "D")
    assert row["zero_shot"].item() == pytest.approx(sum(parts), abs=1e-4)


def test_a_long_protein_is_scored_from_a_window_around_each_site(encoder, monkeypatch):
    monkeypatch.setattr("geolip_data.protein.encoder.CONTEXT", 32)
    sequence, starts = protein(150), {0: 0, 70: 55, 149: 120}
    (row,) = variant_rows(encoder, sequence, [((site, 0),) for site in starts])
    tokens = encoder._tokens(sequence)
    expected = [
        masked_ratio(encoder, tokens[start : start + 32], site + 1 - start, sequence[site], "A")
        for site, start in starts.items()
    ]
    assert row["zero_shot"].tolist() == pytest.approx(expected, abs=1e-4)
    alone = encoder._states(tokens[None, 56:88])[0, 71 - 56]
    assert torch.allclose(row["hidden"].flatten(0, 1)[70].float(), alone, atol=5e-3)


def test_rows_keep_every_variant_and_all_sites_of_a_multi_mutant(encoder):
    sequence = protein(400)
    variants = [((site, new),) for site in range(400) for new in range(6)]
    variants.append(tuple((site, 7) for site in range(0, 400, 64)))
    found = {}
    for row in variant_rows(Encoder(ESM, masked=False), sequence, variants):
        for index, cells in zip(row["index"].tolist(), row["cells"].tolist(), strict=True):
            found[index] = [(row["wild"].flatten()[c // 20], c % 20) for c in cells if c >= 0]
    assert [found[index] for index in range(len(variants))] == [
        [(AMINO_ACIDS.index(sequence[site]), new) for site, new in variant] for variant in variants
    ]


def test_the_cache_spares_the_encoder_and_survives_damage(encoder, tmp_path):
    first = Encoder(ESM, cache=tmp_path).encode(WILD, [1])
    Encoder(ESM, cache=tmp_path).encode(WILD, [4])
    again = Encoder(ESM, cache=tmp_path)
    assert torch.equal(again.encode(WILD, [1]).marginals, first.marginals)
    assert "_model" not in vars(again)
    (file,) = tmp_path.glob("*/*")
    file.write_bytes(file.read_bytes()[:50])
    assert torch.equal(again.encode(WILD, [1]).marginals, first.marginals)


def test_splits_are_by_protein(encoder, tmp_path):
    folder, cache = tmp_path / "assays", tmp_path / "cache"
    for name, tail in {"a": "A", "a_again": "A", "b": "C", "c": "D"}.items():
        write(folder, wild=WILD + tail, name=name)
    write(folder, "mutant,score\nQ2A,1\nK6R,1\n", name="flat")
    data = load_proteins(folder, cache=cache)
    tails = [set(s.tensors["wild"][:, 0, 10].tolist()) for s in (data.train, data.val, data.test)]
    assert sorted(tails, key=min) == [{0}, {1}, {2}]
    assert "undefined for 'flat'" in data.describe()
    assert load_proteins(folder, cache=cache, like=data.info).fingerprint() == data.fingerprint()

    with pytest.raises(DataError, match="no longer holds the encoder"):
        load_proteins(folder, like=data.info | {"encoder_digest": "other"})


def test_replicates_are_averaged(tmp_path):
    assay = read_assay(write(tmp_path, "mutant,score\nQ2A,1\nK6R,5\nq2a,2\np.Gln2Ala,6\n"))
    assert assay.scores == [3, 5] and "2 rows repeat a variant" in assay.notes[-1]


def test_the_share_for_validation_does_not_move_the_test_proteins(tmp_path):
    for tail in AMINO_ACIDS:
        write(tmp_path, wild=WILD + tail, name=tail)
    first, second = (
        load_proteins(tmp_path, encoder=None, val_fraction=share).identity.assignments.ids["test"]
        for share in (0.1, 0.3)
    )
    assert first.tolist() == second.tolist()


def frame(tail, scores=(1.0, 2.0)):
    mutated = [f"MAIFVKTLTG{tail}", f"MQIFVRTLTG{tail}"]
    return pl.DataFrame({"mutant": ["Q2A", "K6R"], "mutated_sequence": mutated, "score": scores})


def tails(data):
    splits = data.train, data.val, data.test
    return [split and split.tensors["wild"][:, 0, 10].tolist() for split in splits]


def test_frames_are_assays_and_a_dict_places_them(encoder, tmp_path):
    def load(data, **options):
        return load_proteins(tmp_path / save_data(data, tmp_path), cache=tmp_path, **options)

    assert sorted(tails(load([frame(tail) for tail in "ACD"]))) == [[0], [1], [2]]
    pair = frame("E").drop("score"), [1.0, 2.0]
    data = load({"train": [frame("A"), frame("C")], "val": frame("D"), "test": pair})
    assert tails(data) == [[0, 1], [2], [3]]
    assert tails(load({"test": frame("F")}, like=data.info)) == [None, None, [4]]


@pytest.mark.parametrize("test_fraction", [0, 0.3])
def test_training_without_val_gives_the_same_splits_again(encoder, tmp_path, test_fraction):
    options = {"cache": tmp_path, "val_fraction": 0, "test_fraction": test_fraction}
    source = tmp_path / save_data([frame(tail) for tail in "ACD"], tmp_path)
    data = load_proteins(source, **options)
    assert (len(data.train), data.val) == (2 if test_fraction else 3, None)
    assert load_proteins(source, like=data.info, **options).fingerprint() == data.fingerprint()


def test_too_few_proteins_and_shared_proteins_are_refused(tmp_path):
    assay = write(tmp_path / "train")
    for file in list(assay.parent.iterdir()):
        shutil.copy(file, file.with_stem("again"))
    with pytest.raises(DataError, match="need 3 wild types"):
        load_proteins(assay.parent)
    write(tmp_path / "validation")
    with pytest.raises(DataError, match="same wild type"):
        load_proteins(tmp_path, test_fraction=0)


def test_a_folder_without_a_model_is_refused(tmp_path):
    for name in (tmp_path, tmp_path / "missing"):
        with pytest.raises(DataError, match=r"data\.encoder"):
            Encoder(str(name))
