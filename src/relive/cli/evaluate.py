"""``relive eval``."""

import argparse
import io
import json
import statistics
from pathlib import Path

from relive.cli.errors import mistakes, typed_path
from relive.cli.progress import tracked


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Play greedy episodes with the best policy of a run, and print its return."
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder of a relive train run")
    parser.add_argument("--episodes", metavar="N", type=int, default=20, help="default: 20")
    parser.add_argument(
        "--seed", metavar="N", type=int, default=10**9, help="default: one far from a run's own"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every return")
    watching = parser.add_mutually_exclusive_group()
    watching.add_argument("--render", action="store_true", help="show the episodes in a window")
    watching.add_argument(
        "--video", metavar="FILE", type=typed_path, help="record the episodes in a new .mp4 file"
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    with mistakes():
        from relive.training.command.folder import saved_settings
        from relive.training.files import full_path

        settings = saved_settings(folder := full_path(arguments.run))
        video = arguments.video and _checked_video(full_path(arguments.video))
        returns = _play(folder, settings, arguments, video)
    mean, std = statistics.fmean(returns), statistics.pstdev(returns)
    if arguments.json:
        print(json.dumps({"env": settings["env"], "mean": mean, "std": std, "returns": returns}))
    else:
        print(
            f"{settings['env']}: mean return {mean:.1f} ± {std:.1f} over {len(returns)} episodes "
            f"(from {min(returns):.1f} to {max(returns):.1f})"
        )
        if video:
            print(f"Video: {arguments.video}")


def _checked_video(file: Path) -> Path:
    if file.suffix.lower() != ".mp4":
        raise ValueError(f"--video writes MP4, so its name must end in .mp4; got {file.name!r}")
    if file.exists():
        raise FileExistsError(f"{file} already exists")
    return file


def _play(
    folder: Path, settings: dict[str, str], arguments: argparse.Namespace, video: Path | None
) -> list[float]:
    import gymnasium as gym

    from relive.runtime.interrupts import always
    from relive.training import evaluate, load_policy
    from relive.training.algorithms.config import RunConfig
    from relive.training.checks import check_choice, check_count
    from relive.training.command.env_settings import EnvSettings
    from relive.training.command.recording import Recorder
    from relive.training.command.settings import parse_config
    from relive.training.files import make_folder, replace_file

    episodes = range(check_count("--episodes", arguments.episodes))
    seed = check_count("--seed", arguments.seed, minimum=0)
    max_steps = parse_config(RunConfig, {}, settings).eval_max_steps
    policy, env_settings = load_policy(folder), EnvSettings.parse(settings)
    mode = "rgb_array" if video else "human" if arguments.render else None
    env, recorded = env_settings.make(**{"render_mode": mode} if mode else {}), io.BytesIO()
    if mode:
        check_choice("render mode", mode, env.metadata.get("render_modes") or ["none"])
    if video:
        env = Recorder(env, recorded)
    try:
        with always(env.close):
            returns = [
                evaluate(policy, env, episodes=1, max_steps=max_steps, seed=None if n else seed)
                for n in tracked(episodes, "playing")
            ]
    except gym.error.DependencyNotInstalled as error:  # at the first frame that it renders
        raise ImportError(str(error)) from error
    if video:
        make_folder(video.parent)
        replace_file(video, recorded.getvalue())
    return [each.item() for each in returns]
