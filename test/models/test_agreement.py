"""Show that the comparison can fail."""

import math
import unittest

from agreement import Column, Limits, judge

LIMITS = Limits(median=0.001, worst=0.01)


def columns(*maxima: float) -> list[Column]:
    return [Column("input", "blk.0.ffn_down", position, x) for position, x in enumerate(maxima)]


class JudgeTest(unittest.TestCase):
    def test_close_columns_pass_in_any_order(self) -> None:
        self.assertEqual(judge(reversed(columns(0, 2, 3.02)), columns(0, 2, 3), LIMITS), [])

    def test_each_fault_fails_on_either_side(self) -> None:
        good = columns(1, 2, 3)
        faults = {
            "one column off": columns(1, 2, 3.04),
            "every column a little off": columns(1.005, 2.01, 3.015),
            "NaN": columns(1, math.nan, 3),
            "inf": columns(1, math.inf, 3),
            "a column missing": good[:2],
            "a column twice": good + good[:1],
            "a column in another's place": good[:2] + good[:1],
        }
        for name, bad in faults.items():
            with self.subTest(name):
                self.assertTrue(judge(bad, good, LIMITS))
                self.assertTrue(judge(good, bad, LIMITS))

    def test_agreeing_on_nan_or_on_nothing_fails(self) -> None:
        for same in (columns(math.nan), columns(math.inf), columns()):
            self.assertTrue(judge(same, same, LIMITS))
