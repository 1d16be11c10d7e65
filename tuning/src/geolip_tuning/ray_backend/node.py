"""One machine's part of a cluster, for as long as this process lives."""

import logging
import os
import socket
import threading
import time
from copy import copy
from ipaddress import ip_address
from typing import Any

from geolip_experiments.console import say
from geolip_experiments.errors import TrainingError, UserError
from geolip_experiments.signals import on_stop
from geolip_tuning.ray_backend.guard import (
    kill,
    make_token,
    offered,
    private_ray,
    started,
    token_file,
)
from geolip_tuning.ray_backend.head import check_head, publish_versions

GRACE = 5  # seconds in which a driver that got the same signal can still stop its trials


def serve_node(address: str | None, host: str | None, port: int) -> None:
    """Be a head on `port`, or join the one at `address`. `host` is this machine's address."""
    if host and os.environ.get("RAY_AUTH_MODE", "token") != "token":
        raise UserError("With --host, a cluster requires its token. Unset RAY_AUTH_MODE.")
    with private_ray():
        node = _join(address, host) if address else _start_head(_own(host or "127.0.0.1"), port)
    stop = threading.Event()
    try:
        with on_stop(stop.set):
            _announce(node, address)
            while not stop.wait(1):
                if any(name in ("raylet", "gcs_server") for name, _ in node.dead_processes()):
                    logs = node.get_logs_dir_path()
                    raise TrainingError(f"This node has left the cluster. Ray's logs: {logs}")
            say("Stopping this node.")
            time.sleep(GRACE)
    finally:
        kill(node)


def _start_head(ip: str, port: int) -> Any:
    from ray._private.utils import write_ray_address

    try:
        socket.create_server((ip, port), family=socket.getaddrinfo(ip, 0)[0][0]).close()
    except OSError as error:
        raise UserError(f"Cannot listen on {ip}:{port}: {error.strerror}. Try --port.") from None
    make_token()
    node = _start(True, node_ip_address=ip, gcs_server_port=port)
    publish_versions(node.get_gcs_client())
    write_ray_address(node.gcs_address)  # for `--address auto`
    return node


def _join(address: str, host: str | None) -> Any:
    seen_as = check_head(address)
    if not (host or ip_address(seen_as).is_loopback):
        raise UserError(
            f"The other machines must be able to reach this one. Add --host {seen_as}, which opens "
            "its ports to the network, for those who have the token."
        )
    return _start(False, node_ip_address=_own(host or seen_as), gcs_address=address)


def _start(head: bool, **where: Any) -> Any:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    logging.getLogger("ray").setLevel(logging.ERROR)
    # Free ports, so that several nodes can share a machine.
    where |= {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0}
    settings = RayParams(include_dashboard=False, **offered(), **where)
    settings.dashboard_agent_listen_port = None
    return started(lambda: Node(copy(settings), head, shutdown_at_exit=False, spawn_reaper=True))


def _own(host: str) -> str:
    try:
        family, *_, (ip, *_) = socket.getaddrinfo(host, 0)[0]
        socket.create_server((str(ip), 0), family=family).close()
    except OSError as error:
        raise UserError(f"--host {host} is no address of this machine: {error.strerror}.") from None
    if ip_address(ip).is_unspecified:
        raise UserError(f"--host is the address by which others reach this machine, not {host}.")
    return str(ip)


def _announce(node: Any, address: str | None) -> None:
    resources = node.get_resource_and_label_spec()
    offer = f"{resources.num_cpus} CPUs and {resources.num_gpus} GPUs"
    if address:
        return say(f"This node has joined {address} with {offer}. Ctrl-C stops it.")
    head = node.gcs_address
    say(f"The head is at {head}, with {offer}. Ctrl-C stops it.")
    if ip_address(node.node_ip_address).is_loopback:
        say("Only this machine can reach it. To let others join, start it with --host ITS_ADDRESS.")
        say(f"Add a node:  geolip node --address {head}")
    else:
        token = "set the same RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else None
        say(f"On the next machine, {token or f'copy {token_file()} to ~/.ray/auth_token'}, and run")
        say(f'  geolip node --address {head} --host "$(hostname)"')
    say(f"Sweep on it: geolip sweep CONFIG --address {head}")
