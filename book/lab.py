"""Open the chapters in JupyterLab, as notebooks that are yours to change. Other options go to JupyterLab.

The notebooks are written once, without running them. Move or delete their folder to get new ones.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from jupyterlab.labapp import LabApp

ROOT = Path(__file__).resolve().parents[1]


def write_notebooks(folder: Path) -> None:
    print(f"Writing the chapters to {folder}. This takes under a minute, once.", flush=True)
    with TemporaryDirectory() as out:
        build = [Path(sys.executable).with_name("jupyter-book"), "build", ROOT, "--path-output", out, "-q"]
        subprocess.run(build, env=os.environ | {"ATTRLIB_RUN": "0"}, stdout=subprocess.DEVNULL, check=True)
        shutil.copytree(Path(out, "_build", "html", "notebooks"), folder, dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "notebooks", help="where the notebooks are kept"
    )
    arguments, others = parser.parse_known_args()
    folder = arguments.folder.resolve()
    if not any(folder.rglob("*.ipynb")):
        write_notebooks(folder)
    else:
        print(f"Opening the notebooks in {folder}. For new ones, name an empty folder with --folder.")
    start = f"{folder.name}/contents.ipynb" if (folder / "contents.ipynb").exists() else folder.name
    LabApp.launch_instance(
        [
            f"--LabApp.app_settings_dir={ROOT / 'book' / '_lab'}",
            f"--LabApp.default_url=/lab/tree/{quote(start)}",
            f"--ServerApp.root_dir={folder.parent}",
            *others,
        ]
    )


if __name__ == "__main__":
    main()
