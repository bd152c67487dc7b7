"""Compare every column of a profile, taken with --keep-tokens, with PyTorch."""

import argparse
import json
import math
import sys
from pathlib import Path

import pyarrow.ipc

import reference
from agreement import Column, Limits, judge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="the folder from Hugging Face")
    parser.add_argument("--weights", type=Path, help="a GGUF file whose weights PyTorch uses instead")
    parser.add_argument("--prompt", type=Path, required=True)
    parser.add_argument("--generate", type=int, default=0, help="the most tokens that a decoder runs")
    parser.add_argument("--median", type=float, required=True, help="limit of each role's median error")
    parser.add_argument("--worst", type=float, required=True, help="limit of any column's error")
    args = parser.parse_args()

    table = pyarrow.ipc.open_file(args.profile).read_all()
    # PyTorch has no module for a product without a weight, such as attention's.
    sites = json.loads(table.schema.metadata[b"rangeprof"])["sites"]
    weightless = {site["name"] for site in sites if site["op"] == "MUL_MAT" and not site.get("weight_type")}
    rows = [r for r in table.to_pylist() if r["kind"] in reference.KINDS and r["site"] not in weightless]

    # The tokens do not come from the profile, so that one which it dropped is missed.
    text = args.prompt.read_text(encoding="utf-8").removesuffix("\n")
    tokens, want = reference.measure(args.model, args.weights, text, args.generate)
    if odd := {(row["position"], row["token"], row["phase"]) for row in rows} ^ set(tokens):
        sys.exit(f"the profile's tokens are not PyTorch's {len(tokens)}, from {min(odd)} on")
    print(f"{len(tokens)} tokens, {len(rows)} columns")

    # A profile keeps NaN and inf out of max_abs, and counts them beside it.
    got = [
        Column(row["kind"], row["site"], row["position"], math.nan if row["nonfinite"] else row["max_abs"])
        for row in rows
    ]
    if problems := judge(got, want, Limits(args.median, args.worst)):
        sys.exit("\n".join(problems))

    # Each kind's peak must have PyTorch's channel. In a lesser column two elements can be as good as equal.
    channels = {column.place: column.channel for column in want}
    with_weights = [s for s in sites if s["name"] not in weightless]
    extremes = [(s["name"], e) for s in with_weights for e in s.get("extremes", [])]
    for kind in reference.KINDS:
        of_kind = [(name, e) for name, e in extremes if e["kind"] == kind]
        site, peak = max(of_kind, key=lambda p: p[1]["max_abs"])
        ours, theirs = peak["channel"]["index"], channels[kind, site, peak["position"]]
        where = f"{site}, position {peak['position']}"
        print(f"the {kind} peaks at {where}, in channel {ours}; in PyTorch {theirs}")
        if ours != theirs:
            sys.exit("the channels differ")


if __name__ == "__main__":
    main()
