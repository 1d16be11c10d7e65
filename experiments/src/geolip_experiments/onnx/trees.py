"""LightGBM's trees as ONNX's `TreeEnsemble` operator."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

AT_MOST, MEMBER = 0, 6  # the operator's codes for a node's test


def tree_attributes(boosters: list[Any]) -> list[AttributeProto]:
    """Its outputs are the boosters' margins, side by side."""
    lists: dict[str, list[Any]] = defaultdict(list)
    outputs = 0
    for booster in boosters:
        model = booster.dump_model()
        count = model["num_tree_per_iteration"]
        for number, tree in enumerate(model["tree_info"]):
            root = tree["tree_structure"]
            if "leaf_value" in root:  # a root must be a test
                root = {"left_child": root, "right_child": root}
            lists["tree_roots"].append(_add(root, outputs + number % count, lists)[0])
        outputs += count
    types = {"nodes_modes": np.uint8}
    types |= dict.fromkeys(("nodes_splits", "leaf_weights", "membership_values"), np.float64)  # type: ignore[arg-type]
    values = {
        name: numpy_helper.from_array(np.array(each, types[name])) if name in types else each
        for name, each in lists.items()
    }
    return [helper.make_attribute(*pair) for pair in (values | {"n_targets": outputs}).items()]


def _add(node: dict[str, Any], output: int, lists: dict[str, list[Any]]) -> tuple[int, bool]:
    """Returns its number among the leaves or the tests, and whether it is a leaf."""
    if "leaf_value" in node:
        lists["leaf_targetids"].append(output)
        lists["leaf_weights"].append(node["leaf_value"])
        return len(lists["leaf_weights"]) - 1, True
    number, threshold = len(lists["nodes_modes"]), node.get("threshold", 0)
    if is_set := node.get("decision_type") == "==":
        lists["membership_values"] += [*map(float, str(threshold).split("||")), np.nan]
    # Where training had no gap, LightGBM takes one for 0.
    gap_goes_left = not is_set and (
        node["default_left"] if node.get("missing_type") == "NaN" else threshold >= 0
    )
    own = {
        "featureids": node.get("split_feature", 0),
        "modes": MEMBER if is_set else AT_MOST,
        "splits": 0 if is_set else threshold,
        "missing_value_tracks_true": int(gap_goes_left),
    }
    for name in (*own, "truenodeids", "trueleafs", "falsenodeids", "falseleafs"):
        lists[f"nodes_{name}"].append(own.get(name))
    for branch, child in (("true", "left_child"), ("false", "right_child")):
        place, is_leaf = _add(node[child], output, lists)
        lists[f"nodes_{branch}nodeids"][number] = place
        lists[f"nodes_{branch}leafs"][number] = int(is_leaf)
    return number, False
