"""A summary as one HTML page, with no script and nothing to fetch."""

import base64
import io
from html import escape
from typing import Any

import numpy as np
from matplotlib.image import imsave

from relive.inspection import phrases
from relive.inspection.summary import PICTURES

_LOWEST_BAR = 3  # percent, so that none is too thin to see
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --accent: #3b82c4 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .4rem } dt, small, th { opacity: .7; font-weight: 400 }
dl, .row { display: flex; flex-wrap: wrap; gap: .8rem 2rem } dd { margin: 0; font-weight: 600 }
figure { margin: 0; flex: 1 1 15rem; max-width: 24rem } figure svg { width: 100%; height: 5rem }
.ends { display: flex; justify-content: space-between } svg { fill: var(--accent); display: block }
table { border-collapse: collapse; width: 100%; margin-top: 1.5rem }
td, th { border-bottom: 1px solid var(--faint); padding: .3rem .6rem; text-align: right }
tr > :nth-child(-n+3), tr > :last-child { text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 11rem } td + td { white-space: nowrap }
td svg { width: 9rem; height: 1.5rem } .bad { color: #d9382c; font-weight: 600 }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
img { height: 7rem; margin: 0 .4rem .4rem 0; image-rendering: pixelated }
"""


def render(title: str, buffers: list[dict[str, Any]]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        + "\n".join(map(_section, buffers))
    )


def _section(buffer: dict[str, Any]) -> str:
    facts = "".join(
        f"<div><dt>{name}</dt><dd>{escape(str(text))}</dd></div>"
        for name, text in phrases.facts(buffer).items()
    )
    figures = "".join(
        f"<figure><h3>{name}</h3>{_bars(spread['histogram'], 1)}<small class=ends>"
        f"<span>{phrases.number(spread['min'])}</span>"
        f"<span>median {phrases.number(spread['median'])}</span>"
        f"<span>{phrases.number(spread['max'])}</span></small></figure>"
        for name, spread in phrases.spreads(buffer).items()
    )
    headings = "".join(f"<th>{name}</th>" for name in (*phrases.FIELD_HEADINGS, "values"))
    rows = "\n".join(map(_row, buffer["fields"]))
    pictures = "".join(
        f"<h3>{escape(field['key'])}</h3>{''.join(map(_image, field[PICTURES]))}\n"
        for field in buffer["fields"]
        if field[PICTURES]
    )
    details = "".join(
        f"<h3>{escape(field['key'])}</h3><pre>{'<br>'.join(map(escape, lines))}</pre>\n"
        for field in buffer["fields"]
        if (lines := phrases.details(field))
    )
    table = f"<table><tr>{headings}</tr>\n{rows}</table>" if rows else ""
    head = f"<h2>{escape(buffer['name'])}</h2><dl>{facts}</dl>"
    return f"{head}\n<div class=row>{figures}</div>\n{table}\n{details}{pictures}"


def _row(field: dict[str, Any]) -> str:
    marks = [""] * 6 + [" class=bad" if field[key] else "" for key in ("nan", "inf")]
    cells = zip(marks, phrases.field_cells(field), strict=True)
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


def _image(pixels: Any) -> str:
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels, posinf=0, neginf=0).astype(np.float64)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    file = io.BytesIO()
    imsave(file, pixels, format="png", cmap="gray", vmin=0, vmax=255)
    text = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="a stored frame" src="data:image/png;base64,{text}">'
