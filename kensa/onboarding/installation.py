"""Finds where this Kensa was installed from, in words that pip on another machine can use."""

import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

_REQUIREMENT = re.compile(r"^[^#\n]*\bkensa[-_]runner\b", re.I | re.M)


def requires_kensa(requirements: str) -> bool:
    return bool(_REQUIREMENT.search(requirements))


def installed_from() -> str | None:
    return requirement_of(distribution("kensa-runner").read_text("direct_url.json"))


def requirement_of(direct_url: str | None) -> str | None:
    """From what the installer noted, as PEP 610 has it. None if CI could not fetch it so.

    An install by name notes nothing, and the same name on another index may be another package.
    """
    noted = json.loads(direct_url or "{}")
    url = urlsplit(noted.get("url", ""))
    if url.scheme == "file":
        path = Path(url2pathname(url.path)).resolve()
        if Path.cwd().resolve() not in path.parents:
            return None
        found = f"./{Path(os.path.relpath(path)).as_posix()}"
    elif not url.scheme or url.query or ("@" in url.netloc and not url.netloc.startswith("git@")):
        return None  # It needs credentials, which must not be committed.
    else:
        found = url.geturl()
        if vcs := noted.get("vcs_info"):
            found = f"{vcs['vcs']}+{found}@{vcs['commit_id']}"
        if subdirectory := noted.get("subdirectory"):
            found += f"#subdirectory={subdirectory}"
    return None if "${" in found else found  # A workflow would evaluate it.
