"""Have pyarrow save a profile again in a folder, as same-*.arrow and edited-*.arrow."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc


def save(table: pa.Table, path: Path, compression: str | None = None) -> None:
    options = pyarrow.ipc.IpcWriteOptions(compression=compression)
    with pyarrow.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=1000)


def save_batches(source: str, path: Path, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:
    """Save each record batch with its own metadata, and so with rangeprof's checksum."""
    reader = pyarrow.ipc.open_file(source)
    options = pyarrow.ipc.IpcWriteOptions(compression="zstd")
    with pyarrow.ipc.new_file(path, reader.schema, options=options) as writer:
        for i in range(reader.num_record_batches):
            batch, metadata = reader.get_batch_with_custom_metadata(i)
            if b"crc32c" not in metadata:
                sys.exit("a record batch has no checksum")
            writer.write_batch(change(batch), custom_metadata=metadata)


def halved(rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    return with_column(rows, "max_abs", pa.array(rows["max_abs"].to_numpy() / np.float32(2)))


def own_columns(rows: int) -> dict[str, pa.Array]:
    """Return a column of each layout that Arrow has."""
    # A view holds up to 12 bytes itself, and longer text goes in further buffers.
    texts = [None if i % 7 == 0 else f"a note of my own on row {i}" for i in range(rows)]
    numbers = pa.array(range(rows), pa.int32())
    lists = [[text] * (i % 3) for i, text in enumerate(texts)]
    views = pa.array(texts, pa.string_view())
    first = pa.array([0] * rows, pa.int8())
    return {
        "string_view": views,
        "short_view": pa.array(["x"] * rows, pa.string_view()),
        "binary_view": pa.array(texts, pa.binary_view()),
        "list": pa.array(lists, pa.list_(pa.string())),
        "large_list": pa.array(lists, pa.large_list(pa.large_string())),
        "list_view": pa.array(lists, pa.list_view(pa.string_view())),
        "large_list_view": pa.array(lists, pa.large_list_view(pa.string())),
        "fixed_list": pa.FixedSizeListArray.from_arrays(numbers, 1),
        "struct": pa.StructArray.from_arrays([views, numbers], ["text", "max_abs"]),
        "map": pa.array([[("k", i)] for i in range(rows)], pa.map_(pa.string(), pa.int64())),
        "dictionary": pa.array(texts).dictionary_encode(),
        "dictionary_of_lists": pa.DictionaryArray.from_arrays(first, pa.array([["a"]])),
        "large_dictionary": pa.DictionaryArray.from_arrays(first, pa.array(["x" * (33 << 20)])),
        "sparse_union": pa.UnionArray.from_sparse(first, [numbers]),
        "dense_union": pa.UnionArray.from_dense(first, numbers, [numbers]),
        "run_ends": pa.RunEndEncodedArray.from_arrays([rows], ["x"]),
        "null": pa.nulls(rows),
        "timestamp": pa.array(range(rows), pa.timestamp("s")),
    }


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def with_facts(table: pa.Table, facts: dict[str, Any]) -> pa.Table:
    return table.replace_schema_metadata(
        {"rangeprof": json.dumps(facts, sort_keys=True, indent=1), "note": "mine"}
    )


def save_all(path: str, out: Path) -> None:
    table = pyarrow.ipc.open_file(path).read_all().combine_chunks()
    facts = json.loads(table.schema.metadata[b"rangeprof"])

    save(table, out / "same-plain.arrow")
    save(with_facts(table, facts), out / "same-json.arrow", "zstd")
    mixed = table.take(np.random.default_rng(1).permutation(len(table)))
    for name in ("kind", "site", "role", "phase"):
        mixed = with_column(mixed, name, pa.array(mixed[name].to_pylist()).dictionary_encode())
    mixed = mixed.append_column("note", pa.array(["x"] * len(table)))
    save(mixed.select(mixed.column_names[::-1]), out / "same-mixed.arrow", "lz4")

    save_batches(path, out / "same-batch-metadata.arrow", lambda batch: batch)
    save_batches(path, out / "edited-batch-metadata.arrow", halved)

    surrounded = table
    for name, column in own_columns(len(table)).items():
        save(table.add_column(0, name, column), out / f"same-front-{name}.arrow", "zstd")
        save(table.append_column(name, column), out / f"same-back-{name}.arrow", "zstd")
        if name != "large_dictionary":
            surrounded = surrounded.add_column(12, name, column)
    save(surrounded, out / "same-all.arrow", "lz4")
    save(halved(surrounded), out / "edited-all.arrow", "lz4")

    maxima = table["max_abs"].to_numpy()
    save(
        with_column(table, "max_abs", pa.array(np.minimum(maxima, np.float32(2)))),
        out / "edited-clipped.arrow",
    )
    save(with_column(table, "max_abs", pa.array(np.roll(maxima, 1))), out / "edited-moved.arrow")
    flipped = table["rms"].to_numpy().copy()
    flipped.view(np.uint32)[-1] ^= 1
    save(with_column(table, "rms", pa.array(flipped)), out / "edited-bit.arrow")
    save(with_facts(table, facts | {"tokens": facts["tokens"] + 1}), out / "edited-facts.arrow")


def main(path: str, format_1: str, out: Path) -> None:
    save_all(path, out)
    save_batches(format_1, out / "format-1.arrow", lambda batch: batch)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
