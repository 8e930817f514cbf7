"""Runs the smoke eval in a `kensa eval` of its own, which leaves no run behind."""

import subprocess
import sys

import msgspec

from kensa.core.text import clip
from kensa.onboarding.project import SMOKE_EVAL
from kensa.onboarding.readiness import Diagnosis
from kensa.records.run import Run


def run_smoke_eval() -> Run | Diagnosis:
    """The run, or why there is none."""
    if not SMOKE_EVAL.is_file():
        cure = "Run `kensa init --agent MODULE:FUNCTION` in the project's root."
        return Diagnosis("broken", f"There is no {SMOKE_EVAL} here.", cure)
    # -P: as with the `kensa` command, no file of the project's stands in for one of our imports.
    command = [sys.executable, "-P", "-m", "kensa", "eval", str(SMOKE_EVAL)]
    finished = subprocess.run(
        [*command, "--trials", "1", "--json", "--unrecorded"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    try:
        return msgspec.json.decode(finished.stdout, type=Run)
    except msgspec.DecodeError:
        said = clip(finished.stderr.decode(errors="replace").strip(), 4000)
        cure = f"Mend that. `kensa eval {SMOKE_EVAL}` shows more."
        return Diagnosis("broken", f"The smoke eval could not run: {said}", cure)
