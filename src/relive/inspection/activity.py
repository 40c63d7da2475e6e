"""A reading of a live buffer or queue as text: a few facts, and tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.filesize import decimal

from relive.inspection.readings import FAILED, Stats

LOST = "LOST"
_BUSIEST = 5
_TRAFFIC = ("rows", "rows/s", "bytes/s", "waited", "idle")


class Grid(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def facts(reading: dict[str, Any]) -> dict[str, str]:
    if (stats := reading.get("stats")) is None:
        status = reading["status"]
        return {status.upper() if status == FAILED else status: reading["reason"]}

    def counted(key: str) -> str:
        rate = reading["rates"][key]
        return f"{stats[key]:,}" + ("" if rate is None else f" ({_rate(rate)}/s)")

    found = {}
    if lost := [str(shard["shard"]) for shard in stats.get("shards", ()) if shard["lost"]]:
        found[LOST] = f"{len(lost)} of {len(stats['shards'])} shards: {', '.join(lost)}"
    if "stages" in stats:
        found |= {"rollouts": _fill(stats), "put": counted("put"), "done": counted("done")}
        others = (key for key in ("stale", "dropped", "cancelled", "failed") if stats[key])
        found |= {key: f"{stats[key]:,}" for key in others}
        found["version"] = f"{stats['policy_version']}" + (", closed" if stats["closed"] else "")
    else:
        found |= {"records": _fill(stats), "written": counted("write_count")}
        found["sampled"] = counted("samples_returned")
    if held := stats.get("bytes_held"):
        found["bytes"] = decimal(held)
    return found


def grids(reading: dict[str, Any]) -> Iterator[Grid]:
    stats = reading.get("stats", {})
    if stages := stats.get("stages"):
        counts = ("ready", "leased", "acknowledged")
        rows = [
            (name, *(f"{stage[key]:,}" for key in counts), stage["waiting_for"] or "")
            for name, stage in stages.items()
        ]
        yield Grid(("stage", *counts, "waiting for"), rows)
    if shards := stats.get("shards"):
        headings = ("shard", "node", "size", "in/s", "bytes/s", "out/s", "bytes/s", "age")
        yield Grid(headings, [_of_shard(shard) for shard in shards])
    for role in ("writer", "reader"):
        if callers := stats.get(f"{role}s"):
            ranked = sorted(callers.items(), key=_by_traffic, reverse=True)[:_BUSIEST]
            of_all = f" ({len(ranked)} of {len(callers):,})" if len(callers) > len(ranked) else ""
            yield Grid((role + of_all, *_TRAFFIC), [_of_caller(*each) for each in ranked])


def _fill(stats: Stats) -> str:
    size, capacity = _size(stats), stats["capacity"]
    return f"{size:,}" + (f" of {capacity:,} ({size / capacity:.1%})" if capacity < 2**62 else "")


def _size(stats: Stats) -> int:
    return int(stats["storage_size" if "storage_size" in stats else "size"])


def _of_shard(shard: Stats) -> tuple[str, ...]:
    if shard["lost"]:
        return str(shard["shard"]), LOST
    return (
        *(str(shard["shard"]), str(shard.get("node", ""))[:8], f"{_size(shard):,}"),
        *(*_rates(shard["written"]), *_rates(shard["read"])),
        _age(shard["sample_age"]),
    )


def _by_traffic(caller: tuple[str, Stats]) -> tuple[float, int]:
    return caller[1]["rows_per_second"], caller[1]["rows"]


def _of_caller(label: str, traffic: Stats) -> tuple[str, ...]:
    times = (traffic["wait_seconds"], traffic["idle_seconds"])
    return label, f"{traffic['rows']:,}", *_rates(traffic), *map(_duration, times)


def _rates(traffic: Stats) -> tuple[str, str]:
    return _rate(traffic["rows_per_second"]), decimal(round(traffic["bytes_per_second"]))


def _rate(value: float) -> str:
    return f"{value:.1f}" if 0 < value < 100 else f"{value:,.0f}"


def _age(age: Stats | None) -> str:
    if age is None or age["mean_seconds"] is None:
        return "" if age is None else "unknown"
    unknown = f", {age['unknown']:.0%} unknown" if age["unknown"] else ""
    return _duration(age["mean_seconds"]) + unknown


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
