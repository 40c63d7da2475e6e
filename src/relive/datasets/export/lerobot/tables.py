"""LeRobot's numbered files, and the parquet in them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relive.datasets.export.columns import Array
from relive.datasets.formats.libraries import pyarrow

FILES_IN_A_CHUNK = 1000
DATA_MB, VIDEO_MB = 100, 200  # past which the next episode starts a file
FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_GROUP_BYTES, _GROUP_TABLES = 16 << 20, 256


def place_of(number: int, prefix: str = "") -> dict[str, int]:
    """Of a file, as the table of episodes gives it."""
    chunk, file = divmod(number, FILES_IN_A_CHUNK)
    return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": file}


def new_file(folder: Path, number: int, suffix: str) -> Path:
    path = folder / (FILE.format_map(place_of(number)) + suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def column_of(values: Array) -> Any:
    """As Hugging Face keeps a value, a sequence or an array. One number is never a sequence."""
    pa = pyarrow()
    column = pa.array(values.reshape(-1), pa.string() if values.dtype == object else None)
    if values.ndim == 2 and values.shape[1] > 1:
        return pa.FixedSizeListArray.from_arrays(column, values.shape[1])
    for size in reversed(values.shape[1:] if values.ndim > 2 else ()):
        column = pa.ListArray.from_arrays(
            np.arange(0, len(column) + 1, size, dtype=np.int32), column
        )
    return column


def column_of_images(files: Sequence[bytes]) -> Any:
    pa = pyarrow()
    parts = pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())
    return pa.StructArray.from_arrays(parts, ["bytes", "path"])


class Tables:
    """Rows in a series of files, none of which splits an episode."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._number, self._writer = folder, 0, None
        self._waiting: list[Any] = []
        self._waiting_bytes = self._file_bytes = 0

    def begin_episode(self) -> int:
        """The number of its file."""
        if self._file_bytes >= DATA_MB * 2**20:
            self.finish()
            self._number, self._file_bytes = self._number + 1, 0
        return self._number

    def add(self, columns: dict[str, Any]) -> None:
        self._waiting.append(table := pyarrow().table(columns))
        self._waiting_bytes += (size := table.get_total_buffer_size())
        self._file_bytes += size
        if self._waiting_bytes >= _GROUP_BYTES or len(self._waiting) >= _GROUP_TABLES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def _flush(self) -> None:
        if not self._waiting:
            return
        table = pyarrow().concat_tables(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        writer = self._writer or self._open(table.schema)
        writer.write_table(table)

    def _open(self, schema: Any) -> Any:
        """Images are left uncompressed and about one to a page, so that one can be read alone."""
        options: dict[str, Any] = {}
        if cameras := [field.name for field in schema if pyarrow().types.is_struct(field.type)]:
            others = [name for name in schema.names if name not in cameras]
            options = {"compression": "none", "use_dictionary": others, "write_statistics": others}
            options |= {"data_page_size": 4096, "write_batch_size": 1}
        path = new_file(self._folder, self._number, ".parquet")
        self._writer = pyarrow("pyarrow.parquet").ParquetWriter(path, schema, **options)
        return self._writer


def write_tasks(path: Path, tasks: Sequence[str]) -> None:
    """LeRobot reads this with pandas, and needs the text as the index."""
    columns = [
        {"name": "task_index", "pandas_type": "int64", "numpy_type": "int64", "metadata": None},
        {"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    table = pyarrow().table({"task_index": np.arange(len(tasks)), "task": tasks})
    table = table.replace_schema_metadata({"pandas": json.dumps(pandas)})
    pyarrow("pyarrow.parquet").write_table(table, path)
