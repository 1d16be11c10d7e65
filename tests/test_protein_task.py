import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import geolip_lab as lab
from geolip_data import DataError, Split
from geolip_data.protein.encoder import Encoder
from geolip_data.protein.variants import AMINO_ACIDS, every_substitution
from geolip_experiments.analysis.anchors import describe_anchors
from geolip_experiments.analysis.inspection import inspect_model
from geolip_experiments.config import load_config, override
from geolip_experiments.errors import UserError
from geolip_experiments.held_out import unseen_rows
from geolip_experiments.predictor import Predictor
from geolip_experiments.scoring import write_scored
from geolip_experiments.tasks import load_data
from geolip_experiments.tasks.protein.ridge import ridge_effects, variant_values
from geolip_experiments.training.loop import Trainer

pytestmark = pytest.mark.slow  # for its pretrained encoder

OILY = set("ACFILMVWYG")


def protein(length, seed):
    return "".join(random.Random(seed).choices(AMINO_ACIDS, k=length))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A variant is fit if it keeps its residue's class, which no additive model can express."""
    root = tmp_path_factory.mktemp("proteins")
    for seed, split in enumerate(["train"] * 4 + ["validation", "test"]):
        sequence = protein(24, seed)
        rows = [
            f"{m},{int((m[0] in OILY) == (m[-1] in OILY))}" for m in every_substitution(sequence)
        ]
        (root / split).mkdir(exist_ok=True)
        (root / split / f"p{seed}.csv").write_text("\n".join(["mutant,score", *rows]))
        (root / split / f"p{seed}.fasta").write_text(f">p{seed}\n{sequence}\n")
    return root


@pytest.fixture(scope="module")
def config(folder):
    settings = ["train.epochs=15", "train.batch_size=1", "train.lr=0.02"]
    return load_config("protein", [f"data.source={folder}", *settings])


@pytest.fixture(scope="module")
def data(config, tmp_path_factory):
    try:
        Encoder(config.data.encoder).encode("MQ", [])
    except DataError as error:
        pytest.skip(f"{config.data.encoder} cannot be loaded: {error}")
    return load_data(config, tmp_path_factory.mktemp("cache"))


def train(config, data):
    trainer = Trainer(config, data)
    list(trainer.epochs())
    return Predictor.from_bytes(trainer.best_model().to_bytes(), "The model")


@pytest.fixture(scope="module")
def model(config, data):
    return train(config, data)


def test_the_head_learns_what_the_ridge_cannot(config, data, model):
    start = Trainer(config, data)
    assert start.task.score(start.network.eval(), data.test.batches(1))["spearman"] < 0.3
    plain = train(override(config, {"model.architecture": "plain"}), data)
    for trained in (model, plain):
        scores = trained.score(data.test, "test")
        assert scores["test/spearman"] > 0.6 > 0.3 > scores["test/zero_shot_spearman"]


def test_variants_that_a_model_was_trained_on_are_left_out_of_a_scan(folder, model, home, tmp_path):
    """Its wild type is known, and the scan has new double mutants beside the old single ones."""
    sequence, lines = protein(24, 0), (folder / "train/p0.csv").read_text().split("\n")
    new = [
        f"{line.partition(',')[0]}:{sequence[-1]}24{'AC'[sequence[-1] == 'A']},{n}"
        for n, line in enumerate(lines[1:31])
    ]
    (tmp_path / "scan.csv").write_text("\n".join(lines + new))
    (tmp_path / "scan.fasta").write_text(sequence)
    scan = unseen_rows(model, str(tmp_path / "scan.csv"), "test")
    assert (scan.identity.left_out, (scan.test.tensors["index"] >= 0).sum()) == (24 * 19, 30)
    with pytest.raises(UserError, match="only rows that the model was trained or selected on"):
        unseen_rows(model, str(folder / "train/p0.csv"), "test")


def test_training_starts_from_the_ridge_which_equals_scikit_learns(config, data):
    from sklearn.linear_model import Ridge

    batch, count = data.train.tensors, len(data.info["ridge"])
    columns = [variant_values(ridge_effects(batch, w), batch["cells"]) for w in torch.eye(count)]
    x = torch.stack(columns, -1).double()
    ridge = Ridge(3000).fit((x - x.mean(1, keepdim=True)).flatten(0, 1), batch["rank"].flatten())
    start = Trainer(config, data)
    gap = start.network(batch).double() - x @ torch.tensor(ridge.coef_)
    assert gap[batch["index"] >= 0].std() < 1e-4  # a shift changes no rank
    assert start.task.count_parameters() == sum(p.numel() for p in start.network.parameters())


def test_predictions_on_a_fasta_equal_those_on_the_split(folder, data, model):
    names, inputs = zip(*model.read_inputs([folder / "test" / "p5.fasta"]), strict=True)
    assert len(names) == 24 * 19
    assert names[0] == f"p5:{inputs[0][1]}"
    assert model.read_inputs([folder / "test" / "p5.csv"]) == list(zip(names, inputs, strict=True))
    answers, batch = model.predict(inputs), data.test.tensors
    for key, expected in (("value", model.network(batch)), ("zero_shot", batch["zero_shot"])):
        found = [answers[index][key] for index in batch["index"][0]]
        assert found == pytest.approx(expected[0].tolist(), abs=1e-4)


def test_a_prediction_does_not_depend_on_the_rest_of_the_request(model):
    sequence = protein(70, 9)
    mutants = list(every_substitution(sequence))
    a, b, near = mutants[0], mutants[-1], mutants[30]
    request = [(sequence, b), model.task.example(), (sequence, near), (sequence, f"{a}:{b}")]
    together = model.predict(request)
    (first,), (last,) = (model.predict([(sequence, mutant)]) for mutant in (a, b))
    for key, value in last.items():
        assert together[0][key] == pytest.approx(value, abs=1e-4)
    (wild,) = model.predict([("MQ", "Q2Q")])
    for key in ("value", "zero_shot"):
        assert together[3][key] == pytest.approx(first[key] + last[key] - wild[key], abs=1e-4)
    assert wild["zero_shot"] == 0


def test_embeddings_come_in_the_order_of_the_variants(model):
    sequence = protein(24, 9)
    inputs = [(sequence, mutant) for mutant in list(every_substitution(sequence))[::-50]]
    vectors = model.embed(inputs)
    assert vectors.shape == (len(inputs), model.config.model.d_model)
    torch.testing.assert_close(model.embed(inputs[3:4])[0], vectors[3], atol=1e-4, rtol=0)


def test_rows_that_training_skips_do_not_stop_a_prediction(model, tmp_path, capsys):
    (tmp_path / "a.fasta").write_text(">a\nMQIF\n")
    (tmp_path / "a.csv").write_text("mutant,score\nQ2A,1\nI3*,0\nF4G,2\n")
    write_scored(model, [tmp_path / "a.csv"], tmp_path / "scored.csv", False)
    header, *rows = (line.split(",") for line in (tmp_path / "scored.csv").read_text().splitlines())
    assert header[:3] == ["mutant", "score", "prediction"]
    assert [(row[0], bool(row[-1])) for row in rows] == [
        ("Q2A", False),
        ("I3*", True),
        ("F4G", False),
    ]
    assert "1 of 3 rows have no answer" in capsys.readouterr().err


def test_the_balancer_keeps_the_heads_own_dropout(config, data):
    trainer = Trainer(override(config, {"train.balancer": True}), data)
    dropouts = [part for part in trainer.network.modules() if isinstance(part, torch.nn.Dropout)]
    before = [part.p for part in dropouts]
    trainer.balancer.regularise(1)
    assert {round(part.p, 3) for part in dropouts} == {0.2, max(before)}
    trainer.balancer.regularise(0)
    assert [part.p for part in dropouts] == before


def test_arguments_name_variants(model):
    assert model.read_inputs(["MQIF:Q2A:I3V"]) == [("sequence:Q2A:I3V", ("MQIF", "Q2A:I3V"))]
    assert len(model.read_inputs([protein(300, 0)])) == 300 * 19
    with pytest.raises(UserError, match="neither a file nor"):
        model.read_inputs(["missing"])
    with pytest.raises(UserError, match="a list of pairs"):
        model.read_inputs(("MQIF", "Q2A"))


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (("MQIF", "A2G"), "expects A at 2, but the wild type has Q"),
        (("MQIF", "Q2*"), "not a substitution"),
        (("", "Q2A"), "empty"),
        (("MQIF", None), "two strings"),
        ("MQ", "two strings"),
    ],
)
def test_bad_input_is_refused(model, raw, message):
    with pytest.raises(UserError, match=message):
        model.predict([raw])


def test_reports_can_inspect_the_model(data, model):
    assert sum(inspect_model(model, data.val)["anchor_use"]["share"]) == pytest.approx(1)


def test_the_preset_asks_for_a_source(tmp_path):
    with pytest.raises(UserError, match=r"set data\.source"):
        load_data(load_config("protein", []), tmp_path)


@pytest.mark.parametrize("architecture", ["readout", "geometric"])
def test_a_read_out_traces_a_variants_score_to_its_neighbours(config, data, architecture):
    changes = {"model.architecture": architecture, "model.pooling": "readout", "train.epochs": 40}
    model = train(override(config, changes | {"train.weight_decay": 0.01}), data)
    assert model.score(data.test, "test")["test/spearman"] > 0.4
    sequence = protein(150, 9)
    raw = sequence, f"{sequence[0]}1W:{sequence[139]}140W"
    why = model.explain(raw, None)
    assert why.output == pytest.approx(model.predict([raw])[0]["value"], abs=1e-5)
    assert why.bias + sum(e.contribution for e in why.evidence) == pytest.approx(
        why.output, abs=1e-4
    )
    near = {f"{sequence[n]}{n + 1}" for n in (0, 1, 2, 137, 138, 139, 140, 141)}
    assert {e.token.name for e in why.evidence if e.anchor is not None} <= near
    examples = [e for each in describe_anchors(model, data, "train") for e, _ in each.examples]
    assert examples and {each.name for each in examples} <= set(AMINO_ACIDS)


def test_a_model_is_never_worse_on_validation_than_the_zero_shot_score(config, data):
    rows = data.val.tensors
    misleading = replace(data, val=Split(rows | {"rank": rows["zero_shot"]}))
    model = train(override(config, {"train.epochs": 1, "model.pooling": "readout"}), misleading)
    assert model.scores["val/spearman"] == pytest.approx(1) and model.task.calibration["trust"] == 0
    first, second = model.predict(
        [(protein(24, 4), m) for m in [*every_substitution(protein(24, 4))][:2]]
    )
    assert (first["value"] > second["value"]) == (first["zero_shot"] > second["zero_shot"])
    assert first["interval"][0] < first["value"] < first["interval"][1]


def test_one_more_substitution_costs_fitness_though_training_had_only_single_ones(model):
    sequence = protein(24, 9)
    singles = [*every_substitution(sequence)]
    doubles = [f"{a}:{b}" for a, b in zip(singles[:200], singles[228:], strict=False)]
    one, two = (
        np.mean([each["value"] for each in model.predict([(sequence, m) for m in mutants])])
        for mutants in (singles, doubles)
    )
    assert two < one


def test_a_papers_interval_counts_the_assays_and_not_their_variants(data, folder, home, tmp_path):
    source = shutil.copytree(folder, tmp_path / "proteins")
    for file in source.glob("train/p[01].*"):
        file.rename(source / "test" / file.name)
    run_id = lab.train("protein", {"train.epochs": 1}, data=source)["run_id"]
    [row] = lab.paper(run_id, tmp_path / "paper")["rows"]
    alone = (lab.evaluate(run_id, assay)["metrics"] for assay in source.glob("test/*.csv"))
    scores = [metrics["test/spearman"] for metrics in alone]
    expected = stats.t.interval(0.95, len(scores) - 1, np.mean(scores), stats.sem(scores))
    assert len(scores) == 3 and (row["low"], row["high"]) == pytest.approx(expected, abs=1e-3)
