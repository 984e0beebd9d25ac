"""The ``attrlib`` command. It parses, calls one function, and prints."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from attrlib.audit import audit_files
lazy from attrlib.experiments import available, reproduce


def _matrix(text: str) -> list[float] | list[list[float]]:
    """``2``, ``1,0.5`` (a diagonal) or ``1,0;0,2`` (rows)."""
    try:
        rows = [
            [float(cell) for cell in row.replace(",", " ").split()] for row in text.strip("[]").split(";")
        ]
    except ValueError:
        rows = []
    if len({len(row) for row in rows}) != 1:
        raise argparse.ArgumentTypeError(
            f"write a number, a diagonal (1,0.5) or equal rows ('1,0;0,2'), not {text!r}"
        )
    return rows[0] if len(rows) == 1 else rows


def parser() -> argparse.ArgumentParser:
    """The command's options."""
    top = argparse.ArgumentParser(
        prog="attrlib", description="Which training data made this controller or policy better or worse?"
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    about = "find the logged runs that are broken or critical, and what to record next"
    audit = commands.add_parser(
        "audit", help=about, description=f"Fit a linear model and an LQR gain to logs, and {about}."
    )
    audit.set_defaults(command=_audit)
    audit.add_argument("logs", nargs="+", metavar="LOG", help="CSV files, globs or folders")
    add = audit.add_argument_group("reading the logs").add_argument
    add("--states", required=True, metavar="COLUMNS", help="state columns, by name or glob: T1,T2 or 'q*'")
    add("--inputs", required=True, metavar="COLUMNS", help="input columns, likewise")
    add("--time", metavar="COLUMN", help="seconds or date-times (default: a column called time, if any)")
    add(
        "--run", metavar="COLUMN", help="labels the runs within a file (default: a column called run, if any)"
    )
    add(
        "--segment",
        type=float,
        metavar="SECONDS",
        help="cut runs to this length (default: cut a lone run in 20)",
    )
    add("--dt", type=float, metavar="SECONDS", help="resample to this time step")
    add("--lags", type=int, default=0, metavar="N", help="add N past outputs and inputs to the state")
    add(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="RUN",
        help="drop these files, runs or rows",
    )
    add(
        "--reference",
        nargs="+",
        action="extend",
        default=[],
        metavar="LOG",
        help="trusted logs, on whose model gains are costed",
    )
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, where a file leaves it in doubt",
    )
    add("--time-unit", metavar="UNIT", help="s, ms, us, ns, min, h or day (default: the header's, else s)")
    add("--encoding", default="utf-8", help="the files' text encoding (default: utf-8)")
    add = audit.add_argument_group(
        "the design", "A matrix is a number, a diagonal (1,0.5) or rows ('1,0;0,2')."
    ).add_argument
    add("--Q", "--q", type=_matrix, metavar="MATRIX", help="state weight (default: 1/variance of each state)")
    add("--R", "--r", type=_matrix, metavar="MATRIX", help="input weight (default: 1/variance of each input)")
    add(
        "--Sigma0",
        "--sigma0",
        type=_matrix,
        metavar="MATRIX",
        help="covariance of the start (default: I with --Q, else the logged states')",
    )
    add("--ridge", type=float, default=0.0, help="penalty on the squares of A and B (default: 0)")
    add = audit.add_argument_group("output").add_argument
    add("--csv", type=Path, metavar="FILE", help="write the table, a row for each trajectory")
    add("--html", type=Path, metavar="FILE", help="write one self-contained page with plots")
    add(
        "--model",
        type=Path,
        metavar="FILE",
        help="write A, B, K, the time step and the operating point (.json, .npz or .mat)",
    )

    about = "run the paper-scale experiments and store their results"
    reproduce = commands.add_parser("reproduce", help=about, description=f"{about.capitalize()}.")
    reproduce.set_defaults(command=_reproduce)
    add = reproduce.add_argument
    add("names", nargs="*", metavar="NAME", help="the experiments to run (default: all, which takes hours)")
    add("--out", type=Path, metavar="DIR", help="where to write the results (default: reproduced)")
    add("--jobs", type=int, metavar="N", help="how many processes to use (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on")
    add("--list", action="store_true", help="list the experiments and stop")
    return top


def _reproduce(list: bool, **options: Any) -> str:
    if list:
        return "\n".join(f"{name:<24}{summary}" for name, summary in available().items())
    return "\n".join(map(str, reproduce(**options)))


def _audit(**options: Any) -> str:
    return audit_files(**options)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Bad input prints one message and returns 2. Ctrl-C returns 130."""
    options = vars(parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a character of a column's name
    try:
        print(options.pop("command")(**options))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (ValueError, OSError) as error:
        print(f"attrlib: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
