"""A row: two things measured in turn, three times, and the ratio of their medians."""

import statistics
import sys

ROUNDS = 3
HEAD = "| work | Hawser | against | its figure | ratio | target | met |\n|---|--:|---|--:|--:|---|---|"


def row(work, unit, ours, against, theirs, at_least=None, at_most=None):
    """`at_least` is how many times better Hawser must be; `at_most` how many times the other's figure it may take."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, other = (statistics.median(figures) for figures in zip(*rounds, strict=True))
    ratio = mine / other if unit == "/s" or at_most else other / mine
    target = f"at most {at_most}x" if at_most else f"{at_least}x" if at_least else "none"
    met = "" if target == "none" else "yes" if (ratio <= at_most if at_most else ratio >= at_least) else "**no**"
    mine, other = (f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}{unit}" for figure in (mine, other))
    print(f"| {work} | {mine} | {against} | {other} | {ratio:.2f}x | {target} | {met} |")
    sys.stdout.flush()
