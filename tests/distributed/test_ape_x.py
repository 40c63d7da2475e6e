import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import ray_cluster

from relive.checkpoint.saves import loading
from relive.distributed.cluster import loopback_only

pytestmark = ray_cluster.on_the_cluster

EXAMPLE = Path(__file__).parents[2] / "examples" / "ape_x.py"


def progress_in(checkpoint):
    """The frames, the target updater's steps, the optimizer's, and the number of shards."""
    with loading(checkpoint, "group", allow_pickle=False) as state:
        return (
            state["collector"]["collected_frames"],
            state["updater"]["steps"],
            int(state["optimizer"]["state"][0]["step"]),
            len(state["buffer"].get("_shards", [None])),
        )


def test_ape_x_resumes_in_more_shards_after_a_kill_and_learns_to_balance(cluster, tmp_path, capsys):
    common = ["--checkpoint", str(tmp_path), "--frames", "20000"]
    command = [sys.executable, EXAMPLE, *common, "--shards=1", "--collectors=1", "--target=501"]
    with loopback_only():
        environment = os.environ | {"RAY_ADDRESS": cluster.address}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as driver:
        try:
            evaluations = (line for line in driver.stdout if "greedy return" in line)
            next(evaluations), next(evaluations)  # the second follows a save
        finally:
            driver.kill()
    assert driver.returncode == -signal.SIGKILL
    frames, updates, _, _ = progress_in(tmp_path)
    assert frames >= 2000 and updates > 0

    main = runpy.run_path(str(EXAMPLE))["main"]
    assert main([*common, "--shards=2", "--collectors=2", "--target=120"]) > 80
    output = capsys.readouterr().out
    assert f"resumed after {frames:,} frames, with {frames:,} stored" in output
    rounds = output.count("frames: greedy return") - 1
    updates += 250 * rounds
    assert progress_in(tmp_path)[1:] == (updates, updates, 2 if rounds else 1)
