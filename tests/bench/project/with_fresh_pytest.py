"""Usage: with_fresh_pytest.py TRIALS [AT_ONCE]"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def run_trial(case):
    test = f"tests/evals/test_orders.py::test_orders[q{case}]"
    return subprocess.run([sys.executable, "-m", "pytest", "-q", test]).returncode


trials, at_once = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else os.cpu_count()
with ThreadPoolExecutor(at_once) as pool:
    sys.exit(any(pool.map(run_trial, list(range(int(os.environ["BENCH_CASES"]))) * trials)))
