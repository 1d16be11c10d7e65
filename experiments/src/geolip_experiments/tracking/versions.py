"""Versions that were registered in the MLflow UI."""

import re

from geolip_experiments.home import FORMAT
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store


def describe_versions(store: Store) -> None:
    """Give each version that the UI has registered the card of its logged model."""
    for version in store.client.search_model_versions(order_by=["creation_timestamp DESC"]):
        if version.description or tags.FORMAT in version.tags:
            continue
        if logged := re.search(r"\bm-[0-9a-f]{32}", store.location_of(version)):
            own = store.client.get_logged_model(logged[0]).tags
            if tags.WEIGHTS in own and tags.NOTE in own:
                card = own[tags.NOTE].replace(logged[0], f"{version.name}/{version.version}")
                store.client.update_model_version(version.name, version.version, card)
                store.client.set_model_version_tag(
                    version.name, version.version, tags.FORMAT, FORMAT
                )
