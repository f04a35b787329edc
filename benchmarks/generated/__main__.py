"""Exports generated networks, and counts those that are right, wrong, refused by layer, or fail obscurely.

It needs Docker. It exits 1 if any is wrong or obscure, or fewer than 97 % export.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from generated import runs
from generated.plans import PRECISIONS, ROUTES, plan_of

_OUTCOMES = ("right", "refused", "obscure", "wrong")
_LEAST_EXPORTED = 0.97


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument(
        "--route", action="append", choices=list(ROUTES), help="only the seeds that choose it"
    )
    parser.add_argument("--journal", type=Path, help="keeps each record, and skips the seeds that it holds")
    parser.add_argument("--no-shrink", action="store_true", help="reports a failing network whole")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    chosen = [seed for seed in seeds if plan_of(seed).route in (options.route or ROUTES)]
    records = runs.records_of(chosen, options.journal, shrink=not options.no_shrink)
    counts = Counter(one["outcome"] for one in records)
    if options.json:
        print(json.dumps({"models": len(records), **{name: counts[name] for name in _OUTCOMES}}))
    else:
        for one in (one for one in records if one["outcome"] != "right"):
            print(runs.described(one))
        print(f"{'':16}", *(f"{name:>8}" for name in _OUTCOMES))
        cells = Counter((one["route"], one["precision"], one["outcome"]) for one in records)
        for route, precision in ((route, precision) for route in ROUTES for precision in PRECISIONS):
            print(f"{route:9}{precision:7}", *(f"{cells[route, precision, name]:8}" for name in _OUTCOMES))
        print(f"{'all':16}", *(f"{counts[name]:8}" for name in _OUTCOMES))
    return int(bool(counts["wrong"] or counts["obscure"] or counts["right"] < _LEAST_EXPORTED * len(records)))


if __name__ == "__main__":
    sys.exit(main())
