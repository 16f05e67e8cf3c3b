"""Create .venv if it is missing, and run the tests in it. Arguments are passed to pytest."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = Path(os.environ.get("FASTCROWD_VENV", ROOT / ".venv"))
PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

if not PYTHON.exists():
    venv.create(VENV_DIRECTORY, with_pip=True)
subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-e", ".[test]"], cwd=ROOT, check=True)
sys.exit(subprocess.run([PYTHON, "-m", "pytest", *sys.argv[1:]], cwd=ROOT, check=False).returncode)
