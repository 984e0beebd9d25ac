"""Time attrlib beside its peers. Each row runs in a process of its own."""

import argparse
import fnmatch
import json
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from attrlib import results
from attrlib.files import as_json, replacing
from benchmarks.harness import OURS, discover, measure


def report(name: str, record: dict[str, Any]) -> str:
    """Return a row's result as a few lines of text."""
    ours, lines = record["sides"][OURS]["seconds"], [f"{name}: {record['work']}"]
    for side, result in (record["sides"] | record["asides"]).items():
        line = f"  {side:<32}{result['seconds']:>10.4g} s{result['peak_mb']:>7} MB"
        if side in record["asides"]:
            gain = ours / result["seconds"]
            line += f"   {gain:.2f} times as fast as {OURS}{_verdict(gain, result['target'], ', ')}"
        elif side != OURS:
            line += f"   speed-up {result['seconds'] / ours:.2f}"
        if result["difference"] is not None:
            line += f", answers within {result['difference']:.0e}"
        lines.append(line + "".join(f", {k} {v:.3g}" for k, v in record["accuracy"].get(side, {}).items()))
    fastest = min(result["seconds"] for side, result in record["sides"].items() if side != OURS)
    return "\n".join(lines) + _verdict(fastest / ours, record["target"], "\n  ")


def _verdict(speedup: float, target: float | None, lead: str) -> str:
    return f"{lead}target {target:g}: {'met' if speedup >= target else 'MISSED'}" if target else ""


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help="names or patterns, such as 'lqr*'; default: all"
    )
    parser.add_argument("--list", action="store_true", help="list the rows and stop")
    parser.add_argument("--save", nargs="?", type=Path, const=results.SPEED, help="store, for the speed page")
    arguments = parser.parse_args(argv)

    rows = discover()
    if unknown := [pattern for pattern in arguments.rows if not fnmatch.filter(rows, pattern)]:
        parser.error(f"no row matches {unknown[0]!r}; choose from {', '.join(rows)}")
    chosen = dict.fromkeys(
        name for pattern in arguments.rows or ["*"] for name in fnmatch.filter(rows, pattern)
    )
    if arguments.list:
        print("\n".join(f"{name:<32}{rows[name].work}" for name in chosen))
        return 0

    status = 0
    for name in chosen:
        start = time.perf_counter()
        try:
            with ProcessPoolExecutor(1) as pool:
                record = pool.submit(measure, rows[name]).result()
        except Exception:  # one broken row must not cost the others their results
            traceback.print_exc()
            status = 1
            continue
        record["row_seconds"] = round(time.perf_counter() - start, 1)
        print(report(name, record), flush=True)
        if path := arguments.save:
            stored = (json.loads(path.read_bytes()) if path.exists() else {}) | {name: record}
            with replacing(path) as draft:
                draft.write_bytes(as_json({key: stored[key] for key in rows if key in stored}))
    return status


if __name__ == "__main__":
    sys.exit(main())
