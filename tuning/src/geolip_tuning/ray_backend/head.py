"""Asking a cluster's head, before joining it, whether it is there and will have us."""

import json
import platform
import socket
from importlib.metadata import version
from typing import Any

from geolip_experiments.errors import UserError
from geolip_tuning.ray_backend.guard import token_file

_KEY = b"geolip.versions"


def versions() -> dict[str, str]:
    """What all the processes of a cluster must share."""
    lab, ray = version("geolip-lab"), version("ray")
    return {"GeoLIP Lab": lab, "Ray": ray, "Python": platform.python_version()}


def publish_versions(client: Any) -> None:
    client.internal_kv_put(_KEY, json.dumps(versions()).encode(), True, None)


def check_head(address: str) -> str:
    """Refuse an address that we cannot join. Returns this machine's own address as the head sees
    it. Call it within `private_ray`."""
    from ray._common.usage.usage_lib import get_cluster_metadata
    from ray._private.authentication import authentication_token_setup as tokens
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError

    host, _, port = address.rpartition(":")
    if "/" in address or not port.isdigit():
        raise UserError(f"--address is the head node's HOST:PORT, not {address}.")
    try:  # Ray itself would retry a wrong address for minutes
        with socket.create_connection((host.strip("[]"), int(port)), timeout=5) as connection:
            own = connection.getsockname()[0]
    except (OSError, OverflowError) as error:
        raise UserError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        tokens.ensure_token_if_auth_enabled(create_token_if_missing=False)  # or the next aborts
        client = GcsClient(address=address)
        published, stock = client.internal_kv_get(_KEY, None), get_cluster_metadata(client) or {}
    except AuthenticationError:
        raise UserError(
            f"The cluster at {address} refuses this machine, which lacks its token. Copy the "
            f"head's ~/.ray/auth_token to {token_file()}, or put it in RAY_AUTH_TOKEN."
        ) from None
    # A head from `ray start` knows only Ray's version, and Ray compares Python's itself.
    theirs = json.loads(published) if published else {"Ray": stock.get("ray_version")}
    ours = versions()
    if differing := [name for name in ours if theirs.get(name) not in (None, ours[name])]:
        there, here = (" and ".join(f"{n} {v[n]}" for n in differing) for v in (theirs, ours))
        raise UserError(f"The cluster at {address} has {there}, and this machine has {here}.")
    return own
