import os
import subprocess
import time

import httpx2
import pytest

from ports import reserved_address

START_TIMEOUT_S = 120


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """llama-server on loopback, with the model that `make test-live` has converted."""
    port = reserved_address().partition(":")[2]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "server.log"
    command = [
        *(os.environ["LLAMA_SERVER"], "--model", os.environ["TINY_MODEL"], "--alias", "tiny"),
        *("--host", "127.0.0.1", "--port", port, "--jinja"),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "2048"),
        # Without a penalty, so small a model repeats itself until it is cut off.
        *("--temp", "0", "--dry-multiplier", "1.5", "--repeat-penalty", "1.15"),
    ]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield url
        finally:
            server.kill()


def _is_ready(url):
    try:
        return httpx2.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx2.TransportError:
        return False
