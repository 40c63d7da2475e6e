"""Where a trainer's metrics go."""

import csv
import dataclasses
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from relive.runtime.interrupts import finish
from relive.training.checks import check_count
from relive.training.files import full_path, make_folder, replace_file

# A spreadsheet runs a cell that starts with one of the first four. The last is our own escape.
_NEEDS_ESCAPE = ("=", "+", "-", "@", "'")


class Logger(Protocol):
    def log_scalar(self, name: str, value: float, step: int | None = None) -> None: ...


class CSVLogger:
    """Writes ``log_dir/exp_name/metrics.csv``: a ``frames`` column, then a column a metric.

    Values logged in a row for one ``step`` share a line; a metric with no value there is left
    blank. The file is up to date after every call. A name that a spreadsheet would take for a
    formula gets a leading ``'``.

    Args:
        resume_at: carries on an existing file from this frame count, dropping its later lines.
            Without it, an existing file raises ``FileExistsError``.
    """

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] | None = None,
        *,
        resume_at: int | None = None,
    ) -> None:
        if resume_at is not None:
            check_count("resume_at", resume_at, minimum=0)
        self._path = _folder("csv_logs" if log_dir is None else log_dir, exp_name) / "metrics.csv"
        self._columns = ["frames"]
        self._row: dict[str, float | str] = {}
        if resume_at is not None and self.path.exists():
            self._resume(resume_at)
        else:
            with self.path.open("xb") as file:
                self._row_offset = self._end_offset = file.write(_line(self._columns))

    @property
    def path(self) -> Path:
        return self._path

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Record one value. Without ``step`` it joins the latest line."""
        if name == "frames":
            raise ValueError("'frames' is the column of steps; log the metric under another name")
        column = f"'{name}" if name.lstrip().startswith(_NEEDS_ESCAPE) else name
        value = value if isinstance(value, int) else float(value)
        step = int(self._row.get("frames", 0) if step is None else step)
        same_line = step == self._row.get("frames")
        row: dict[str, float | str] = dict(self._row) if same_line else {"frames": step}
        row[column] = value
        columns, offset = self._columns, self._row_offset if same_line else self._end_offset
        if column in columns:
            finish(self._write_row, columns, row, offset)
        else:  # the earlier lines get one cell wider
            _, *rows = _parse(self._path.read_bytes()[:offset])
            columns = [*columns, column]
            earlier = _line(columns) + b"".join(_line([*cells, ""]) for cells in rows)
            finish(self._rewrite, columns, row, earlier)

    def log_hparams(self, cfg: Any) -> None:
        """Write a mapping's or an object's settings to ``hparams.json``, beside the metrics."""
        text = json.dumps(_flat_settings(cfg), indent=2) + "\n"
        replace_file(self.path.with_name("hparams.json"), text.encode())

    def _write_row(self, columns: list[str], row: dict[str, float | str], offset: int) -> None:
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(_line([row.get(column, "") for column in columns]))
            self._end_offset = file.truncate()
        self._row, self._row_offset = row, offset

    def _rewrite(self, columns: list[str], row: dict[str, float | str], earlier: bytes) -> None:
        content = earlier + _line([row.get(column, "") for column in columns])
        replace_file(self._path, content)
        self._columns, self._row = columns, row
        self._row_offset, self._end_offset = len(earlier), len(content)

    def _resume(self, frames: int) -> None:
        content = self.path.read_bytes()
        whole_lines = content[: content.rfind(b"\n") + 1]
        self._columns, *rows = _parse(whole_lines) or [self._columns]
        if self._columns[:1] != ["frames"]:
            raise ValueError(f"cannot resume {self.path}: its first column is not 'frames'")
        rows = [
            row
            for row in rows
            if len(row) == len(self._columns) and row[0].isdecimal() and int(row[0]) <= frames
        ]
        kept = b"".join(map(_line, [self._columns, *rows]))
        replace_file(self.path, kept)
        self._row_offset = self._end_offset = len(kept)
        if rows:
            self._row = dict(zip(self._columns, rows[-1], strict=True))
            self._row["frames"] = int(rows[-1][0])
            self._row_offset -= len(_line(rows[-1]))


class TensorboardLogger:
    """Writes TensorBoard events to ``log_dir/exp_name``. Needs ``relive[tensorboard]``.

    The file is up to date after every call. ``experiment`` is torch's ``SummaryWriter``.

    Args:
        resume_at: makes TensorBoard hide what an earlier run logged there past this frame count.
    """

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "tb_logs",
        *,
        resume_at: int | None = None,
    ) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise ImportError(
                "TensorboardLogger needs TensorBoard: pip install 'relive[tensorboard]'"
            ) from error
        self._step = 0 if resume_at is None else check_count("resume_at", resume_at, minimum=0)
        self._path = _folder(log_dir, exp_name)
        self.experiment: Any = SummaryWriter(
            str(self.path), purge_step=None if resume_at is None else resume_at + 1
        )

    @property
    def path(self) -> Path:
        return self._path

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Record one value; without ``step``, at the latest one."""
        self._step = self._step if step is None else int(step)
        self.experiment.add_scalar(name, float(value), self._step)
        self.experiment.flush()

    def log_hparams(self, cfg: Any) -> None:
        """Record a mapping's or an object's settings for the HParams tab."""
        from torch.utils.tensorboard.summary import hparams

        settings = {
            name: value if isinstance(value, int | float | str) else json.dumps(value)
            for name, value in _flat_settings(cfg).items()
        }
        # `add_hparams` would open a second event file, and TensorBoard follows only the newest.
        for summary in hparams(settings, {}):  # type: ignore[no-untyped-call]
            self.experiment.file_writer.add_summary(summary, self._step)
        self.experiment.flush()

    def close(self) -> None:
        """Stop the writer's thread and close the file."""
        self.experiment.close()


def _folder(log_dir: str | os.PathLike[str], exp_name: str) -> Path:
    """Made if it is missing. An ``exp_name`` from the root or from ``~`` stands alone."""
    make_folder(folder := full_path(log_dir) / os.path.expanduser(exp_name))
    return folder


def _flat_settings(cfg: Any) -> dict[str, Any]:
    """Plain values by name, with ``.`` between the names of nested sections."""
    if not isinstance(cfg, Mapping):
        names = (name for name in dir(cfg) if not name.startswith("_"))
        cfg = {name: value for name in names if not callable(value := getattr(cfg, name))}
    flat = {}
    for name, value in cfg.items():
        if isinstance(value, Mapping) or dataclasses.is_dataclass(value):
            flat.update({f"{name}.{inner}": v for inner, v in _flat_settings(value).items()})
        else:
            flat[str(name)] = _plain(value)
    return flat


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers
        value = value.tolist()
    if value is None or isinstance(value, int | float | str):
        return value
    return [_plain(item) for item in value] if isinstance(value, Sequence) else str(value)


def _line(cells: Sequence[float | str]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)  # ends in CRLF, so that a cell with either is quoted
    return text.getvalue().removesuffix("\r\n").encode() + b"\n"


def _parse(content: bytes) -> list[list[str]]:
    text = content.decode().removeprefix("\ufeff")  # "utf-8-sig" would wrap a handler's exception
    return list(csv.reader(io.StringIO(text, newline="")))
