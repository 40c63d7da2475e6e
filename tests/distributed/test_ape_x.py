import runpy
from pathlib import Path

import ray_cluster

pytestmark = ray_cluster.on_the_cluster

EXAMPLE = Path(__file__).parents[2] / "examples" / "ape_x.py"


def test_ape_x_learns_to_balance_far_longer_than_chance():
    main = runpy.run_path(str(EXAMPLE))["main"]
    assert main(["--collectors", "2", "--frames", "20000", "--target", "120"]) > 80
