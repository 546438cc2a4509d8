"""Sets up .venv on first use, then trains the demo or runs the tests.

python3 bootstrap.py demo
python3 bootstrap.py test [pytest's arguments]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VERSION = (ROOT / ".python-version").read_text().strip()
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": (".", ["tfctr-train", "--demo", "--out", "models/demo"]),
    "test": (".[test]", ["pytest", "-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]),
}


def install(package: str) -> None:
    done = PROGRAMS.parent / f"installed{package}"
    if done.exists() and done.stat().st_mtime > (ROOT / "setup.cfg").stat().st_mtime:
        return
    print("Installing tfctr and TensorFlow into .venv, which takes a few minutes.", flush=True)
    is_right = sys.version.startswith(f"{VERSION}.")
    python = sys.executable if is_right else shutil.which(f"python{VERSION}")
    if not python or subprocess.call([python, "-m", "venv", PROGRAMS.parent], cwd=ROOT):
        sys.exit(f"tfctr needs Python {VERSION}, the newest that TensorFlow is built for.")
    pip = [PROGRAMS / "python", "-m", "pip", "--disable-pip-version-check"]
    if subprocess.call([*pip, "install", "--quiet", "--editable", package], cwd=ROOT):
        sys.exit("The installation failed.")
    done.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    package, (program, *arguments) = TASKS[sys.argv[1]]
    install(package)
    sys.exit(subprocess.call([PROGRAMS / program, *arguments, *sys.argv[2:]], cwd=ROOT))
