"""Vouch for stored results after a change to the code: store today's settings and miniature beside them."""

import argparse

from attrlib import results
from attrlib.experiments import named
from attrlib.experiments.experiment import change
from attrlib.results import storage


def main(argv: list[str] | None = None) -> None:
    """Refresh the files in ``attrlib/results``, and say which have changed."""
    parser = argparse.ArgumentParser(prog="python -m attrlib.experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the experiments (default: all stored)")
    about = "forget the cells with all these arguments, so that `attrlib reproduce` computes them again"
    parser.add_argument("--drop", nargs="+", default=[], metavar="KEY=VALUE", help=about)
    args = parser.parse_args(argv)
    if args.drop and len(args.names) != 1:
        parser.error("--drop needs the name of one experiment before it.")
    try:
        for name, experiment in named(args.names or storage.names(results.STORED)).items():
            old, new = storage.read(name, results.STORED), experiment.start()
            kept = [record for record in old["records"] if not _matches(record["cell"], args.drop)]
            if args.drop and len(kept) == len(old["records"]):
                parser.error(f"No finished cell has {' '.join(args.drop)}. A cell is {old['cells'][0]}.")
            if not (why := change(old, new)) and old["miniature"]:
                new["miniature"] = old["miniature"]  # rounding alone makes no diff
            storage.write(name, results.STORED, new | {"records": kept})
            print(f"{name}: {why or 'no change'}; {len(old['records']) - len(kept)} cells dropped")
    except ValueError as error:
        parser.error(str(error))


def _matches(cell: dict, arguments: list[str]) -> bool:
    return bool(arguments) and set(arguments) <= {f"{key}={value}" for key, value in cell.items()}


if __name__ == "__main__":
    main()
