"""``relive inspect --watch``, and ``relive inspect ray:NAME``."""

import itertools
import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from relive.cli.errors import FAILED, MISTAKE, CommandError, mistakes, plain_warnings, printable
from relive.inspection import activity
from relive.inspection.readings import LIVE, Readings

Reading = dict[str, Any]
_WORDY = ("node", "waiting for")  # these columns, and the first, are set to the left

logging.getLogger("relive").addHandler(logging.NullHandler())  # a lost shard is a warning too


def show_once(path: Path, as_json: bool) -> None:
    with mistakes(), plain_warnings():
        reading = Readings(path).next()
    if reading["status"] != LIVE:
        raise CommandError(reading["reason"], MISTAKE)
    if as_json:
        _print_json(reading)
        return
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(_view(path, reading))


def watch(path: Path, as_json: bool, interval: float, count: int | None) -> None:
    try:
        if as_json or not sys.stdout.isatty() or (console := Console()).is_dumb_terminal:
            _repeat(path, interval, count, _print_json if as_json else _print_line)
            return
        with Live(console=console, auto_refresh=False) as live:
            _repeat(path, interval, count, lambda new: live.update(_view(path, new), refresh=True))
    except KeyboardInterrupt:  # the usual way to end it
        pass


def _repeat(
    path: Path, interval: float, count: int | None, show: Callable[[Reading], None]
) -> None:
    with mistakes(), plain_warnings():
        readings = Readings(path)
    for number in itertools.count(1):
        with mistakes(), plain_warnings():
            reading = readings.next()
        show(reading)
        if number == count:
            break
        time.sleep(interval)
    if reading["status"] != LIVE:
        raise CommandError(reading["reason"], FAILED)


def _print_json(reading: Reading) -> None:
    print(json.dumps(reading, allow_nan=False), flush=True)


def _print_line(reading: Reading) -> None:
    facts = (f"{name} {text}" for name, text in activity.facts(reading).items())
    print(printable("  ".join([_clock(reading), *facts])), flush=True)


def _view(path: Path, reading: Reading) -> Group:
    """Every string is a `Text`, in which rich looks for no markup."""
    parts: list[Text | Table] = [Text(printable(f"{path}  {_clock(reading)}"), "bold")]
    for name, text in activity.facts(reading).items():
        parts.append(Text(printable(f"  {name:<11}{text}"), "bold red" if name.isupper() else ""))
    for grid in activity.grids(reading):
        columns = (
            Column(name, justify="right" if place and name not in _WORDY else "left")
            for place, name in enumerate(grid.headings)
        )
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in grid.rows:
            style = "bold red" if row[1] == activity.LOST else None
            table.add_row(*(Text(printable(cell)) for cell in row), style=style)
        parts += [Text(), table]
    return Group(*parts)


def _clock(reading: Reading) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(reading["time"]))
