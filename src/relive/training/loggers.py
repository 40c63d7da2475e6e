"""Where a trainer's metrics go."""

import csv
import io
import os
from pathlib import Path
from typing import Protocol


class Logger(Protocol):
    def log_scalar(self, name: str, value: float, step: int | None = None) -> None: ...


class CSVLogger:
    """Writes ``log_dir/exp_name/metrics.csv``: a ``frames`` column, then a column a metric.

    Values logged in a row for one ``step`` share a line; a metric with no value there is left
    blank. The file is up to date after every call. An existing one raises ``FileExistsError``.
    """

    def __init__(self, exp_name: str, log_dir: str | os.PathLike[str] | None = None) -> None:
        self.path = Path("csv_logs" if log_dir is None else log_dir, exp_name, "metrics.csv")
        self._columns = ["frames"]
        self._row: dict[str, float] = {}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("xb") as file:
            self._row_offset = self._end_offset = file.write(_line(self._columns))

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Record one value. Without ``step`` it joins the latest line."""
        if name == "frames":
            raise ValueError("'frames' is the column of steps; log the metric under another name")
        value = value if isinstance(value, int) else float(value)
        if step is None:
            step = int(self._row.get("frames", 0))
        if step != self._row.get("frames"):
            self._row = {"frames": step}
            self._row_offset = self._end_offset
        if name not in self._columns:
            self._add_column(name)
        self._row[name] = value
        with self.path.open("r+b") as file:
            file.seek(self._row_offset)
            file.write(_line([self._row.get(column, "") for column in self._columns]))
            self._end_offset = file.truncate()

    def _add_column(self, name: str) -> None:
        """Rewrite the finished lines one cell wider."""
        finished = self.path.read_bytes()[: self._row_offset].decode()
        lines = list(csv.reader(io.StringIO(finished, newline="")))
        widened = _line([*self._columns, name]) + b"".join(_line([*row, ""]) for row in lines[1:])
        draft = self.path.with_suffix(".tmp")
        draft.write_bytes(widened)
        draft.replace(self.path)
        self._columns.append(name)
        self._row_offset = len(widened)


def _line(cells: list[str] | list[float | str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
