"""``relive inspect``."""

import argparse
import json
from pathlib import Path
from typing import Any

from relive.cli.errors import mistakes, plain_warnings, printable, typed_path
from relive.cli.progress import tracked

_LONGEST_INTERVAL = 86_400


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Show what a buffer or a dataset holds, without loading it all."
    parser.add_argument(
        "path",
        metavar="PATH",
        type=typed_path,
        help="a dataset or minari:ID, a checkpoint, a run, or the folder, shm:NAME or ray:NAME of "
        "a live buffer or queue",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--html",
        metavar="FILE",
        type=typed_path,
        help="also write a page with histograms, which plays a few episodes",
    )
    parser.add_argument(
        "--episode",
        metavar="N",
        type=int,
        action="append",
        default=[],
        help="play this episode on the page instead; may be given several times",
    )
    parser.add_argument(
        "--watch", action="store_true", help="show a live buffer's or queue's counters and rates"
    )
    parser.add_argument(
        "--interval", metavar="SECONDS", type=float, help="between the readings of --watch (1)"
    )
    parser.add_argument(
        "--count", metavar="N", type=int, help="end --watch after N readings, and not at Ctrl-C"
    )
    parser.set_defaults(execute=execute)


def execute(arguments: argparse.Namespace) -> None:
    from relive.cli.watch import show_once, watch
    from relive.inspection.readings import has_only_counters

    interval, count, on_ray = arguments.interval, arguments.count, has_only_counters(arguments.path)
    with mistakes():
        if not arguments.watch and (interval is not None or count is not None):
            raise ValueError("--interval and --count need --watch")
        if interval is not None and not 0 < interval <= _LONGEST_INTERVAL:
            raise ValueError(f"--interval must be above 0 and at most a day; got {interval:g} s")
        if count is not None and count < 1:
            raise ValueError(f"--count must be at least 1; got {count}")
        if (arguments.watch or on_ray) and (arguments.html or arguments.episode):
            what = "--watch" if arguments.watch else "ray:NAME"
            raise ValueError(f"{what} shows only counters; inspect a checkpoint to get a page")
    if arguments.watch:
        watch(arguments.path, arguments.json, interval or 1, count)
    elif on_ray:
        show_once(arguments.path, arguments.json)
    else:
        _summarize(arguments)


def _summarize(arguments: argparse.Namespace) -> None:
    from relive.inspection.summary import MEDIA, summarize

    page: Path | None = arguments.html
    with mistakes(), plain_warnings():
        if page is not None and page.exists() and page.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{page} exists, and only an .html file is replaced")
        if page is not None and not page.parent.is_dir():
            raise ValueError(f"there is no folder {page.parent} for the page")
        if page is None and arguments.episode:
            raise ValueError("--episode chooses what the page plays, so it needs --html FILE")
        report = summarize(arguments.path, tracked, None if page is None else arguments.episode)
        if not (buffers := report["buffers"]) and "members" not in report:
            raise ValueError(f"{arguments.path} holds no buffer")
        if page is not None:
            from relive.inspection.page import render

            page.write_text(render(str(arguments.path), buffers), "utf-8", "replace")
    for buffer in buffers:
        buffer.pop(MEDIA, None)
        if not arguments.json:
            _print(buffer)
    if arguments.json:
        print(json.dumps(report, allow_nan=False))
    elif "members" in report:
        ending = "" if buffers else "; none is a buffer"
        print(printable(f"members: {', '.join(report['members'])}{ending}"))


def _print(buffer: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from relive.inspection import formatting

    spreads = {
        name: formatting.distribution_line(s)
        for name, s in formatting.distributions(buffer).items()
    }
    print(printable(buffer["name"]))
    for name, text in (formatting.facts(buffer) | spreads).items():
        print(f"  {name:<11}{printable(str(text))}")
    columns = (
        Column(name, justify="left" if place < 3 else "right", overflow="fold")
        for place, name in enumerate(formatting.FIELD_HEADINGS)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for field in buffer["fields"]:
        table.add_row(*map(printable, formatting.field_cells(field)))
    if buffer["fields"]:
        console = Console(markup=False, emoji=False, highlight=False)
        console.width = console.width if console.is_terminal else 200
        console.print(table)
    for field in buffer["fields"]:
        for place, line in enumerate(formatting.details(field)):
            print(printable(f"    {line}" if place else f"  {field['key']}: {line}"))
