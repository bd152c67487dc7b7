"""Have pyarrow save a profile again in a folder, as same-*.arrow and edited-*.arrow."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.ipc


def save(table: pa.Table, path: Path, compression: str | None = None) -> None:
    options = pyarrow.ipc.IpcWriteOptions(compression=compression)
    with pyarrow.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=1000)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def with_facts(table: pa.Table, facts: dict[str, Any]) -> pa.Table:
    return table.replace_schema_metadata(
        {"rangeprof": json.dumps(facts, sort_keys=True, indent=1), "note": "mine"}
    )


def main(path: str, out: Path) -> None:
    table = pyarrow.ipc.open_file(path).read_all().combine_chunks()
    facts = json.loads(table.schema.metadata[b"rangeprof"])

    save(table, out / "same-plain.arrow")
    save(with_facts(table, facts), out / "same-json.arrow", "zstd")
    mixed = table.take(np.random.default_rng(1).permutation(len(table)))
    for name in ("kind", "site", "role", "phase"):
        mixed = with_column(mixed, name, pa.array(mixed[name].to_pylist()).dictionary_encode())
    mixed = mixed.append_column("note", pa.array(["x"] * len(table)))
    save(mixed.select(mixed.column_names[::-1]), out / "same-mixed.arrow", "lz4")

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


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
