"""``relive inspect``."""

import argparse
import json
from pathlib import Path

from relive.cli.errors import mistakes, printable


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show the fields of each buffer in a checkpoint, without loading it all."
    parser.add_argument("path", metavar="PATH", type=Path, help="a checkpoint or a run folder")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.progress import track

    from relive.inspection.summary import summarize

    console = Console(stderr=True)
    with mistakes():
        buffers = summarize(
            arguments.path,
            lambda parts: track(parts, "reading", console=console, disable=not console.is_terminal),
        )
        if not buffers:
            raise ValueError(f"{arguments.path} holds no buffer")
    if arguments.json:
        print(json.dumps({"buffers": buffers}, allow_nan=False))
        return
    for buffer in buffers:
        print(printable(f"{buffer['name']}: capacity {buffer['capacity']}"))
        if buffer["fields"] is None:
            print("  empty, or not a storage of plain tensors")
        for field in buffer["fields"] or []:
            line = "  {key}: {dtype} {shape}, {bytes:,} bytes, {min} to {max}, {nan} NaN, {inf} inf"
            print(printable(line.format(**field)))
