"""The ``attrlib`` command. It parses, calls one function, and prints."""

import argparse
import io
import sys
from collections.abc import Sequence
from functools import partial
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
    audit.add_argument("logs", nargs="+", metavar="LOG", help="CSV or .mat files, globs or folders")
    add = audit.add_argument_group(
        "reading the logs", "Columns go by name, glob or number: T1,T2 or 'q*' or 2,3."
    ).add_argument
    add("--states", required=True, metavar="COLUMNS", help="the measured states")
    add("--inputs", required=True, metavar="COLUMNS", help="the inputs that a controller can command")
    add("--disturbances", default=(), metavar="COLUMNS", help="measured inputs that it cannot")
    add("--time", metavar="COLUMN", help="seconds or date-times (default: a column called time, if any)")
    add("--time-unit", metavar="UNIT", help="s, ms, us, ns, min, h or day (default: the header's, else s)")
    add("--run", metavar="COLUMN", help="labels the runs within a file (default: a column called run)")
    add(
        "--segment", type=float, metavar="SECONDS", help="cut runs to this length (default: a lone run in 20)"
    )
    add("--dt", type=float, metavar="SECONDS", help="resample to this time step")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, where it is in doubt")
    add("--encoding", default="utf-8", help="the files' text encoding (default: utf-8)")
    add = partial(
        audit.add_argument_group("choosing runs").add_argument, nargs="+", action="extend", default=[]
    )
    add("--exclude", metavar="RUN", help="drop these files, runs or rows")
    add("--keep", metavar="RUN", help="fit these as they were logged, whatever the audit finds in them")
    add("--reference", metavar="LOG", help="trusted logs, on whose model gains are costed")
    about = "A matrix is a number, a diagonal (1,0.5) or rows ('1,0;0,2')."
    add = audit.add_argument_group("the model and the design", about).add_argument
    add("--lags", type=int, metavar="N", help="past outputs and inputs in the state (default: chosen)")
    add("--delay", type=int, metavar="STEPS", help="how late the inputs act (default: chosen)")
    add("--ridge", type=float, default=0.0, help="penalty on the squares of A and B (default: 0)")
    add = partial(add, type=_matrix, metavar="MATRIX")
    add("--Q", "--q", help="state weight (default: 1/variance of each state)")
    add("--R", "--r", help="input weight (default: 1/variance of each input)")
    add("--Sigma0", "--sigma0", help="covariance of the start (default: I with --Q, else the logged states')")
    add = partial(audit.add_argument_group("output").add_argument, type=Path, metavar="FILE")
    add("--csv", help="write the table, a row for each trajectory")
    add("--html", help="write one self-contained page with plots")
    add("--model", help="write A, B, K, the time step and the operating point (.json, .npz or .mat)")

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


def _reproduce(_: Sequence[str], list: bool, **options: Any) -> str:
    if list:
        return "\n".join(f"{name:<24}{summary}" for name, summary in available().items())
    return "\n".join(map(str, reproduce(**options)))


def _audit(words: Sequence[str], **options: Any) -> str:
    return audit_files(words=words, **options)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Bad input prints one message and returns 2. Ctrl-C returns 130."""
    words = list(sys.argv[1:] if argv is None else argv)
    options = vars(parser().parse_args(words))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console may lack a character of a column's name
    try:
        print(options.pop("command")(["attrlib", *words], **options))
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
