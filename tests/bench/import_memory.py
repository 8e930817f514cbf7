"""Imports a 1 GB export, one OTLP document on one line, and prints its time and peak memory."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDING = Path(__file__).parents[2] / "fixtures" / "traces" / "openinference.otlp.json"
LIMIT_MB = 500


def write_export(path, size):
    """A trace's spans lie as far apart as they can, and each trace has its own e-mail address."""
    resources = json.loads(RECORDING.read_bytes())["resourceSpans"]
    spans = [span for each in resources for scope in each["scopeSpans"] for span in scope["spans"]]
    texts = [json.dumps(span) for span in spans]
    traces = size // sum(map(len, texts)) + 1
    with path.open("w", encoding="utf-8") as file:
        separator = '{"resourceSpans": [{"scopeSpans": [{"spans": ['
        for text in texts:
            for number in range(1, traces + 1):
                span = text.replace(spans[0]["traceId"], f"{number:032x}")
                file.write(separator + span.replace("ada@", f"user{number}@"))
                separator = ","
        file.write("]}]}]}")
    return traces


def main(size):
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.json")
        traces = write_export(export, size)
        started = time.monotonic()
        command = [sys.executable, "-m", "kensa", "import", "--source", export, "--json"]
        outcome = json.loads(subprocess.check_output(command, cwd=folder))
        elapsed_s, size_mb = time.monotonic() - started, export.stat().st_size / 1e6
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_mb = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{size_mb:,.0f} MB, {outcome['imported']:,} traces: {elapsed_s:.0f} s, "
        f"{used.ru_utime + used.ru_stime:.0f} s of CPU, peak memory {peak_mb:.0f} MB"
    )
    if outcome["imported"] != traces or peak_mb >= LIMIT_MB:
        sys.exit(f"Expected {traces:,} traces in under {LIMIT_MB} MB.")


if __name__ == "__main__":
    main(int(sys.argv[1]) * 10**6 if sys.argv[1:] else 10**9)
