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
    """Writes metrics to ``metrics.csv``, with a ``frames`` column and a column for each metric.

    Values logged one after another for the same ``step`` share a line, and a metric with no value
    there is left blank. The file is up to date after every call. A name that a spreadsheet would
    take for a formula gets a leading ``'``.

    Args:
        exp_name: the run's folder within ``log_dir``. Missing folders are made.
        log_dir: the folder of all runs; ``None`` means ``csv_logs``.
        resume_at: continue an existing file from this frame count, dropping its later lines and a
            half-written last one. ``None`` starts a new file.

    Raises:
        FileExistsError: the file exists, and ``resume_at`` is ``None``.
        ValueError: the file to continue does not start with a ``frames`` column.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     logger = CSVLogger("run", folder)
        ...     logger.log_scalar("return", 21.5, step=100)
        ...     logger.path.read_text().split()
        ['frames,return', '100,21.5']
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
        """The path of ``metrics.csv``."""
        return self._path

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Record one value.

        Args:
            name: the metric, which is the column's name.
            value: a number, or a tensor with one element.
            step: the frame count. ``None`` adds the value to the latest line.

        Raises:
            ValueError: ``name`` is ``"frames"``.
        """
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
        """Write the run's settings to ``hparams.json``, beside the metrics.

        Args:
            cfg: a mapping, or an object whose attributes are the settings. The names in nested
                sections are joined with ``.``.
        """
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
    """Writes metrics as TensorBoard events. The file is up to date after every call.

    Args:
        exp_name: the run's folder within ``log_dir``. Missing folders are made.
        log_dir: the folder of all runs.
        resume_at: makes TensorBoard hide what an earlier run logged there past this frame count.
            ``None`` hides nothing.

    Attributes:
        experiment: torch's ``SummaryWriter``, for anything other than scalars.

    Raises:
        ImportError: TensorBoard is missing; ``pip install 'relive[tensorboard]'`` installs it.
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
        """The folder of the event files."""
        return self._path

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        """Record one value.

        Args:
            name: the metric, which is its tag in TensorBoard.
            value: a number, or a tensor with one element.
            step: the frame count. ``None`` repeats the latest one.
        """
        self._step = self._step if step is None else int(step)
        self.experiment.add_scalar(name, float(value), self._step)
        self.experiment.flush()

    def log_hparams(self, cfg: Any) -> None:
        """Record the run's settings for TensorBoard's HParams tab.

        Args:
            cfg: a mapping, or an object whose attributes are the settings. The names in nested
                sections are joined with ``.``.
        """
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
    """Make the log folder. An absolute ``exp_name``, or one with ``~``, overrides ``log_dir``."""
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
