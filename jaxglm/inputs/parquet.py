"""Parquet files, given as a path, a glob, a directory or a list of those."""

import contextlib
import glob
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jaxglm.inputs.records import part_rows


def is_path(data: Any) -> bool:
    """Whether the data name files."""
    listed = data if isinstance(data, list | tuple) and len(data) else [data]
    return all(isinstance(part, str | os.PathLike) for part in listed)


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path!r} as Parquet: {error}") from error


def _files(path: str) -> list[tuple[str, dict[str, Any]]]:
    """Each file, and the values that the `name=value` folders above it give to all its rows."""
    from pyarrow import dataset

    if os.path.isdir(path):
        with _reading(path):
            fragments = dataset.dataset(os.path.abspath(path), format="parquet", partitioning="hive").get_fragments()
            return [(part.path, dataset.get_partition_keys(part.partition_expression)) for part in fragments]
    if os.path.exists(path):
        return [(path, {})]
    return [(match, {}) for match in sorted(glob.glob(path, recursive=True)) if not os.path.isdir(match)]


class ParquetFiles(Mapping[str, Any]):
    """The columns of some files. A lookup reads one column whole, and `batches` reads several a part at a time."""

    def __init__(self, paths: Any) -> None:
        try:
            import pyarrow.parquet as pq
        except ImportError as error:
            raise ImportError("reading Parquet files needs pyarrow: install jaxglm[parquet]") from error
        self.files: list[tuple[str, dict[str, Any]]] = []
        for path in map(os.fspath, paths if isinstance(paths, list | tuple) else [paths]):
            if not (found := _files(os.path.expanduser(path))):
                raise FileNotFoundError(f"no Parquet file matches {path!r}")
            self.files += found
        first, constants = self.files[0]
        with _reading(first), open(first, "rb") as file:
            names = pq.read_schema(file).names
        self.names = [name for name in dict.fromkeys([*names, *constants]) if not name.startswith("__index_level_")]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, name: str) -> Any:
        import pyarrow as pa

        tables = [table for _, table in self._tables([name])]
        try:
            whole = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"the Parquet files disagree on the type of column {name!r}: {error}") from error
        return _columns(whole)[name]

    def batches(self, names: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Some of the columns, with the path of the file that the rows come from."""
        return ((path, _columns(table)) for path, table in self._tables(names))

    def _tables(self, names: Collection[str]) -> Iterator[tuple[str, Any]]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        for path, constants in self.files:
            # Without a buffer, or with read-ahead, Arrow would hold a row group whole.
            options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
            with _reading(path), pa.OSFile(path) as source, pq.ParquetFile(source, **options) as file:
                stored = Counter(file.schema_arrow.names)
                for name in names:
                    if (count := stored[name]) != 1 and (count or name not in constants):
                        raise ValueError(f"the file {path!r} has {count or 'no'} column{'s' * (count > 1)} {name!r}")
                own = [name for name in names if name in stored]
                tables = map(pa.table, file.iter_batches(part_rows(len(own)), columns=own or list(stored)[:1]))
                for table in tables if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
                    for name in (name for name in names if name not in stored):
                        table = table.append_column(name, pa.repeat(constants[name], len(table)))
                    yield path, table


def _columns(table: Any) -> dict[str, Any]:
    """A categorical that pandas wrote keeps the order of its levels, and so its reference level."""
    from_pandas = b"pandas" in (table.schema.metadata or {})
    return {
        name: column.to_pandas() if from_pandas and hasattr(column.type, "index_type") else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
