"""The Ray cluster that the distributed tests share: two nodes, both on loopback."""

import os
import signal
from pathlib import Path

import pytest

from relive.distributed.cluster import loopback_only

TESTS = Path(__file__).parent
# One worker of pytest-xdist runs all of these tests, so that one cluster serves them.
on_the_cluster = [pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def start_cluster():
    import ray
    from ray.cluster_utils import Cluster

    with loopback_only():
        os.environ |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": f"{TESTS}:{TESTS / 'distributed'}"}
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or other tests starve the actors)
        node = {"num_cpus": 2, "object_store_memory": 200 << 20}
        # A killed node refuses at once, and a busy one still has 10 s for each check.
        checks = {"health_check_period_ms": 300, "health_check_initial_delay_ms": 0}
        head = node | {"include_dashboard": False, "_system_config": checks}
        nodes = Cluster(initialize_head=True, head_node_args=head)
        nodes.add_node(**node)
        ray.init(address=nodes.address, log_to_driver=False)
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def kill(actor):
    """SIGKILL the process of an actor of this cluster."""
    import ray

    os.kill(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
