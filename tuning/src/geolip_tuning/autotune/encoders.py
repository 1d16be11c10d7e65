"""Which encoder autotune uses: the best by a linear probe, of those that there is time for."""

from importlib.util import find_spec
from itertools import takewhile

from geolip_data import Dataset
from geolip_data.core import History
from geolip_data.encoders import downloaded
from geolip_experiments.config import Config, load_config
from geolip_experiments.console import duration, say
from geolip_experiments.errors import UserError
from geolip_experiments.home import Home
from geolip_experiments.tasks import (
    EncoderProbe,
    Supervised,
    as_user_error,
    load_data,
    task_class,
    text_columns,
)
from geolip_tuning.autotune.budget import Budget

LIMITED = "autotune_rows"  # the config's tag for a data.limit that autotune chose
ENCODING_SHARE, BETTER_SHARE = 0.4, 0.3  # of the time left: for any encoder, and for a slower one
PROBING_SHARE = 0.08
WORTH_PROBING = 240  # seconds of budget, under which others would take too long to load
MARGIN = 0.98  # of a quicker encoder's error, which a slower one must be under
FEWEST_ENCODED, FEWEST_PROBED = 500, 200  # training rows


def with_encoder(config: Config, budget: Budget) -> tuple[Config, str]:
    """`config` has the preset's encoder. Returns it with the one chosen, and the reason."""
    task, usual = task_class(config), str(config.data.encoder)
    assert issubclass(task, Supervised)
    if not find_spec("transformers"):
        raise UserError(f"{usual} needs transformers, which the `pretrained` extra installs.")
    data = load_data(config, Home().datasets, None, History(Home().splits), preview=True)
    costs, rows = {usual: 1.0, **task.encoders}, sum(map(len, data.splits.values()))
    for name in list(costs)[:2]:  # the second reads other scripts
        if (probe := _probe(config, name, data)).inputs:
            break
        del costs[name]
    else:
        raise UserError(f"{usual} cannot read this script.")
    if reason := _over_limits(probe, config):
        raise UserError(f"{name} {reason}.")
    each = probe.seconds(max(4, min(256, int(2 / probe.seconds(4)))))
    whole = {other: each * rows * cost / costs[name] for other, cost in costs.items()}
    if whole[name] > (allowed := ENCODING_SHARE * budget.left()):
        return _on_some_rows(load_config(config, {"data.encoder": name}), data, allowed, each)

    others: list[str] = []
    sample, errors = 0, {}
    for other in (k for k in costs if k != name and whole[k] <= BETTER_SHARE * budget.left()):
        seconds = sum(whole[k] for k in (name, *others, other)) / rows  # for a row through each
        if (affordable := int(PROBING_SHARE * budget.left() / seconds)) >= FEWEST_PROBED:
            others, sample = [*others, other], affordable
    if others and budget.seconds >= WORTH_PROBING:
        until = (1 - 2 * PROBING_SHARE) * budget.left()  # since a download may be slow
        errors[name] = probe.error(sample)
        for other in takewhile(lambda _: budget.left() > until, others):
            try:
                probe = _probe(config, other, data)
                if probe.inputs and not _over_limits(probe, config):
                    errors[other] = probe.error(sample)
            except UserError as error:
                say(f"Leaving out {other}: {error}", "yellow")
    for other, found in errors.items():
        if found < MARGIN * errors[name] and whole[other] <= ENCODING_SHARE * budget.left():
            name = other
    reason = f"{name}, which takes about {duration(whole[name])} once"
    listed = ", ".join(f"{k.rpartition('/')[2]} {found:.3f}" for k, found in errors.items())
    reason += f". A linear probe's error: {listed}" if len(errors) > 1 else ""
    return load_config(config, {"data.encoder": name}), reason


def _probe(config: Config, name: str, data: Dataset) -> EncoderProbe:
    task = task_class(config)
    assert issubclass(task, Supervised)
    with as_user_error():
        if not downloaded(name):
            say(f"Downloading {name} from huggingface.co. With data.encoder=null, nothing is.")
        return EncoderProbe(task, load_config(config, {"data.encoder": name}), data)


def _over_limits(probe: EncoderProbe, config: Config) -> str:
    limits, _ = config.autotune, probe.seconds(1)  # which loads it
    if limits.max_size_mb and probe.megabytes > limits.max_size_mb:
        return f"has {probe.megabytes:.0f} MB, which is over autotune.max_size_mb"
    if limits.max_latency_ms and (took := 1000 * probe.seconds(1)) > limits.max_latency_ms:
        return f"takes {took:.0f} ms for a row, which is over autotune.max_latency_ms"
    return ""


def _on_some_rows(config: Config, data: Dataset, seconds: float, each: float) -> tuple[Config, str]:
    """Texts have their n-grams, which read all rows. Pictures have nothing near an encoder."""
    name, sizes = config.data.encoder, list(map(len, data.splits.values()))
    whole, limit = duration(each * sum(sizes)), sizes[0]
    while limit and each * sum(min(limit, size) for size in sizes) > seconds:
        limit = int(0.9 * limit)
    fewest = max(FEWEST_ENCODED, 10 * len(data.info.get("classes", ())))
    if text_columns(data.info) or limit < fewest:
        raise UserError(f"{name} would take about {whole}, which needs a larger --budget.")
    reason = f"{name}, on at most {limit:,} rows of each split, since all would take about {whole}"
    return load_config(config, {"data.limit": limit, f"tags.{LIMITED}": limit}), reason
