"""Judge a profile's column maxima against a reference's."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    kind: str
    site: str
    position: int
    max_abs: float  # NaN or inf if the column holds one
    channel: int | None = None  # of the largest element

    @property
    def place(self) -> tuple[str, str, int]:
        return self.kind, self.site, self.position

    @property
    def role(self) -> str:
        return re.sub(r"blk\.\d+\.", "", self.site)


@dataclass(frozen=True)
class Limits:
    """The largest relative errors allowed in each role."""

    median: float
    worst: float


def judge(got: Iterable[Column], want: Iterable[Column], limits: Limits) -> list[str]:
    """Print each role's relative errors, and return what is wrong."""
    got, want = sorted(got), sorted(want)
    if not want:
        return ["the reference has no columns"]
    if [c.place for c in got] != [c.place for c in want]:
        odd = sorted({c.place for c in got} ^ {c.place for c in want})
        return [f"{len(got)} columns where {len(want)} are due; on one side only: {odd[:5]}"]

    by_role: dict[str, list[tuple[Column, Column]]] = defaultdict(list)
    for pair in zip(got, want, strict=True):
        by_role[f"{pair[0].kind} {pair[0].role}"].append(pair)

    problems = []
    print(f"{'':32}{'columns':>8}{'median':>10}{'p99':>10}{'worst':>10}")
    for role, pairs in by_role.items():
        ours, theirs = np.array([(a.max_abs, b.max_abs) for a, b in pairs]).T
        with np.errstate(invalid="ignore"):
            errors = np.abs(ours - theirs) / np.maximum(theirs, np.finfo(np.float32).tiny)
            median, p99, worst = np.quantile(errors, [0.5, 0.99, 1], method="inverted_cdf")
        print(f"{role:32}{len(pairs):8}{median:10.4%}{p99:10.4%}{worst:10.4%}")
        # Written so that NaN, which numpy carries into every quantile, fails.
        if not (median <= limits.median and worst <= limits.worst):
            a, b = pairs[int(np.argmax(errors))]
            problems.append(f"{role} is outside {limits}: {a} where the reference has {b.max_abs}")
    return problems
