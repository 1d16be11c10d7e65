"""The doctor's rules for anchor attention: is a crowded memory too small, or collapsed?

Crowding alone is no fault, since averaging over many positions is often the job. So these rules
apply to a run that underfits, or whose task knows that it has forgotten something.
"""

from collections.abc import Iterator

from geolip_experiments.history import EpochMetrics
from geolip_experiments.schema import Config
from geolip_experiments.tasks._interface import Finding

CROWDED = 0.6  # of a read that other positions wrote
FEW_SLOTS = 0.1  # of the slots in use


def memory_findings(config: Config, last: EpochMetrics) -> Iterator[Finding]:
    """For the layer whose memory is least crowded, since one that works may be enough."""
    model, collisions = config.model, last.by_layer("collisions")
    if not collisions or min(collisions.values()) < CROWDED:
        return
    layer = min(collisions, key=collisions.__getitem__)
    use, slots = last.by_layer("slot_use")[layer], 2 * model.n_anchors / model.n_comp
    evidence = (
        f"In layer {layer}, {collisions[layer]:.0%} of what a key reads back was written by other "
        f"positions, and {use:.0%} of the {slots:.0f} slots of a compartment are in use"
    )
    if sphere_is_full(config):
        advice = f"model.manifold_dim={4 * model.manifold_dim}"
        evidence += f", but {model.manifold_dim} dimensions cannot tell so many apart."
        yield Finding("small_memory", evidence, advice)
    elif use < FEW_SLOTS or last.by_layer("collapsed_anchors")[layer] > model.n_anchors / 2:
        evidence += ". The keys or anchors have bunched up, and more anchors would not help."
        yield Finding("collapsed_memory", evidence, "train.balancer=true")
    elif model.n_comp == 1:
        advice = f"model.n_comp=4 model.n_anchors={max(16, model.n_anchors)}"
        yield Finding("small_memory", f"{evidence}, and there is no other compartment.", advice)
    else:
        yield Finding("small_memory", f"{evidence}.", f"model.n_anchors={4 * model.n_anchors}")


def sphere_is_full(config: Config) -> bool:
    """Whether a compartment has so many anchors for its dimension that some nearly coincide."""
    model = config.model
    is_crowded = model.n_anchors > 2 * model.manifold_dim**2 * model.n_comp
    return is_crowded and (model.attention == "anchor" or model.reads_out)
