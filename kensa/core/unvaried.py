"""Sets a variant's variables for the agent, and keeps the usual ones for the judge."""

import os
from collections.abc import Mapping

_USUAL = "_KENSA_USUAL_"


def with_variables(environment: Mapping[str, str], varied: Mapping[str, str]) -> dict[str, str]:
    usual = {f"{_USUAL}{name}": environment.get(name, "") for name in varied}
    return {**environment, **usual, **varied}


def usual_variable(name: str) -> str:
    """A judge that changed with the variant would make the comparison meaningless."""
    return os.environ.get(f"{_USUAL}{name}", os.environ.get(name, ""))
