"""A summary's figures as text, for the terminal and the page alike."""

from datetime import timedelta
from typing import Any

from rich.filesize import decimal

FIELD_HEADINGS = ("field", "dtype", "shape", "bytes", "min", "max", "NaN", "inf")


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) and abs(value) < 10**10 else f"{value:.4g}"


def facts(buffer: dict[str, Any]) -> dict[str, str]:
    if "format" in buffer:
        found = {"format": buffer["format"], "steps": f"{buffer['records']:,}"}
        if fps := buffer["fps"]:
            found["steps"] += f" at {fps:g} fps ({timedelta(0, round(buffer['records'] / fps))})"
    else:
        found = {"storage": buffer["storage"], "records": f"{buffer['records']:,}"}
        if buffer["capacity"] < 2**62:
            found["records"] += f" of {buffer['capacity']:,} ({buffer['fill']:.1%})"
        found["written"] = f"{buffer['write_count']:,}"
    if "left" in buffer:
        found["left"] = ", ".join(f"{count:,} {fate}" for fate, count in buffer["left"].items())
    if buffer["bytes"] is not None:
        found["bytes"] = decimal(buffer["bytes"])
        if 0 < buffer["bytes"] < (buffer["bytes_plain"] or 0):
            saving = buffer["bytes_plain"] / buffer["bytes"]
            found["bytes"] += f", {saving:,.1f} times less than plain"
    if episodes := buffer["episodes"]:
        found["episodes"] = f"{episodes['whole']:,}"
        if "format" not in buffer:
            found["episodes"] += f" whole, {episodes['partial']:,} partial"
    if buffer.get("tasks"):
        found["tasks"] = f"{len(buffer['tasks']):,}"
    if buffer["cameras"]:
        found["cameras"] = ", ".join(buffer["cameras"])
    return found


def distributions(buffer: dict[str, Any]) -> dict[str, dict[str, Any]]:
    episodes = buffer["episodes"] or {}
    named = {
        "returns": episodes.get("returns"),
        "lengths": episodes.get("lengths"),
        "priorities": buffer["priorities"],
    }
    return {name: spread for name, spread in named.items() if spread}


def distribution_line(spread: dict[str, Any]) -> str:
    names = ("mean", "min", "p10", "median", "p90", "max")
    return ", ".join(f"{name} {number(spread[name])}" for name in names)


def field_cells(field: dict[str, Any]) -> list[str]:
    cells = [field["key"], field["dtype"], str(field["shape"])]
    if field.get("form") == "ragged":
        cells[2] = f"[{', '.join(['ragged', *map(str, field['shape'])])}]"
    if field["frames"]:
        return [*cells, "frames", "", "", "", ""]
    figures = (number(field[key]) for key in ("min", "max", "nan", "inf"))
    return [*cells, decimal(field["bytes"]), *figures]


def details(field: dict[str, Any]) -> list[str]:
    """Lines about a field whose values vary in size: their sizes, and then any examples."""
    if not (sizes := field.get("sizes")):
        return []
    unit = "lengths" if field["form"] == "ragged" else "bytes"
    line = f"{unit} {sizes['min']:,} to {sizes['max']:,}, {sizes['total']:,} in all"
    return [line + (f"; {field['none']:,} None" if field.get("none") else ""), *field["examples"]]
