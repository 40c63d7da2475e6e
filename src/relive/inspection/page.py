"""A summary as one HTML page, with nothing to fetch."""

import base64
import hashlib
import json
import math
from html import escape
from typing import Any

from relive.inspection import formatting, player
from relive.inspection.clips import Clip, PageMedia
from relive.inspection.summary import MEDIA

_USUAL_RATE = 15  # steps a second, where the data does not say
_LOWEST_BAR = 3  # percent, so that none is too thin to see
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'"
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --accent: #3b82c4 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .4rem } dt, small, th { opacity: .7; font-weight: 400 }
dl, .row { display: flex; flex-wrap: wrap; gap: .8rem 2rem }
dd { margin: 0; font-weight: 600; overflow-wrap: anywhere } .table { overflow-x: auto }
figure { margin: 0; flex: 1 1 15rem; max-width: 24rem } figure svg { width: 100%; height: 5rem }
.ends { display: flex; justify-content: space-between } svg { fill: var(--accent); display: block }
table { border-collapse: collapse; width: 100%; margin-top: 1.5rem }
td, th { border-bottom: 1px solid var(--faint); padding: .3rem .6rem; text-align: right }
tr > :nth-child(-n+3), tr > :last-child { text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 11rem } td + td { white-space: nowrap }
td svg { width: 9rem; height: 1.5rem } .bad { color: #d9382c; font-weight: 600 }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
.stills { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(7rem, 22%), 1fr));
  gap: .4rem }
.stills img { width: 100%; max-height: 12rem; object-fit: contain }
img { image-rendering: pixelated }
"""


def render(title: str, buffers: list[dict[str, Any]]) -> str:
    policy = _POLICY.format(_base64(hashlib.sha256(player.SCRIPT.encode()).digest()))
    plays = any(MEDIA in buffer and buffer[MEDIA].clips for buffer in buffers)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}{player.STYLE}</style>\n"
        f"<h1>{escape(title)}</h1>\n"
        + "\n".join(map(_section, buffers))
        + f"<script>{player.SCRIPT}</script>\n" * plays
    )


def _section(buffer: dict[str, Any]) -> str:
    media: PageMedia = buffer.get(MEDIA, PageMedia())
    facts = "".join(
        f"<div><dt>{name}</dt><dd>{escape(str(text))}</dd></div>"
        for name, text in formatting.facts(buffer).items()
    )
    figures = "".join(
        f"<figure><h3>{name}</h3>{_bars(spread['histogram'], 1)}<small class=ends>"
        f"<span>{formatting.number(spread['min'])}</span>"
        f"<span>median {formatting.number(spread['median'])}</span>"
        f"<span>{formatting.number(spread['max'])}</span></small></figure>"
        for name, spread in formatting.distributions(buffer).items()
    )
    headings = "".join(f"<th>{name}</th>" for name in (*formatting.FIELD_HEADINGS, "values"))
    rows = "\n".join(map(_row, buffer["fields"]))
    stills = "".join(
        f"<h3>{escape(key)}</h3><div class=stills>{''.join(map(_image, files))}</div>\n"
        for key, files in media.stills.items()
    )
    notes = "".join(
        f"<p class=bad>{escape(key)} is not shown: {escape(why)}</p>\n"
        for key, why in media.notes.items()
    )
    details = "".join(
        f"<h3>{escape(field['key'])}</h3><pre>{'<br>'.join(map(escape, lines))}</pre>\n"
        for field in buffer["fields"]
        if (lines := formatting.details(field))
    )
    table = f"<div class=table><table><tr>{headings}</tr>\n{rows}</table></div>" if rows else ""
    head = f"<h2>{escape(buffer['name'])}</h2><dl>{facts}</dl>\n{notes}{_player(buffer, media)}"
    return f"{head}\n<div class=row>{figures}</div>\n{table}\n{details}{stills}"


def _player(buffer: dict[str, Any], media: PageMedia) -> str:
    if not media.clips:
        return ""
    has_returns, fps = "returns" in formatting.distributions(buffer), buffer.get("fps")
    clips = [_clip(clip, media, has_returns, fps) for clip in media.clips]
    # Without "<", no text can end the element that holds it.
    data = json.dumps({"clips": clips, "fps": fps, "rate": fps or _USUAL_RATE}).replace(
        "<", "\\u003c"
    )
    return (
        f'<div class=player><script type="application/json">{data}</script>'
        "<noscript>Playing episodes needs JavaScript.</noscript></div>"
    )


def _clip(clip: Clip, media: PageMedia, has_returns: bool, fps: float | None) -> dict[str, Any]:
    noun, number, reasons, episode = clip.choice
    about = f"{episode.steps:,} steps"
    if has_returns and math.isfinite(episode.total):
        about += f", return {formatting.number(episode.total)}"
    notes = [] if fps else [f"With no frame rate given, it plays {_USUAL_RATE} steps a second."]
    if clip.stride > 1 and clip.frames:
        notes.append(f"To keep the page small, the cameras show one step in {clip.stride:,}.")
    if clip.plots and (stretch := clip.plots[0]["stretch"]) > 1:
        notes.append(f"The plots show the range of each {stretch:,} steps.")
    name = noun if number is None else f"{noun} {number}"
    return {
        "name": name,
        "about": [about, ", ".join(reasons)],
        "note": " ".join(notes),
        "steps": episode.steps,
        "stride": clip.stride,
        "tasks": clip.tasks,
        "plots": clip.plots,
        "cameras": [
            {"key": key, "caption": media.captions[key], "frames": [*map(_base64, frames)]}
            for key, frames in clip.frames.items()
        ],
    }


def _row(field: dict[str, Any]) -> str:
    marks = [""] * 6 + [" class=bad" if field[key] else "" for key in ("nan", "inf")]
    cells = zip(marks, formatting.field_cells(field), strict=True)
    bars = _bars(field["histogram"], 8) if field["histogram"] else ""
    texts = "".join(f"<td{mark}>{escape(text)}</td>" for mark, text in cells)
    return f"<tr>{texts}<td>{bars}</td></tr>"


def _bars(counts: list[int], least_width: int) -> str:
    heights = [max(100 * count / max(counts), _LOWEST_BAR) if count else 0 for count in counts]
    bars = "".join(
        f'<rect x="{place}" y="{100 - height:.1f}" width=".88" height="{height:.1f}"/>'
        for place, height in enumerate(heights)
    )
    width = max(len(counts), least_width)
    return f'<svg viewBox="0 0 {width} 100" preserveAspectRatio="none" role="img">{bars}</svg>'


def _image(png: bytes) -> str:
    return f'<img alt="a stored frame" src="data:image/png;base64,{_base64(png)}">'


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
