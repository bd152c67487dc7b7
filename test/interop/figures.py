"""Print each role's input figures from a profile, as a user of pyarrow, polars and numpy would get them."""

import json
import sys

import numpy as np
import polars
import pyarrow.ipc


def main(path: str) -> None:
    table = pyarrow.ipc.open_file(path).read_all()
    table.validate(full=True)
    frame = polars.read_ipc(path)
    if frame.to_dicts() != table.to_pylist():
        sys.exit("pyarrow and polars read different rows")

    roles = {}
    for (role,), rows in frame.filter(polars.col("kind") == "input").group_by("role"):
        maxima = rows["max_abs"].to_numpy()
        figures = np.quantile(maxima[maxima > 0], [0, 0.01, 0.5, 0.99, 1], method="inverted_cdf")
        roles[role] = {"columns": len(maxima), "figures": figures.tolist()}
    facts = json.loads(table.schema.metadata[b"rangeprof"])
    types = {field.name: str(field.type) for field in table.schema}
    json.dump({"format": facts["format"], "types": types, "roles": roles}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
