"""Reads the fenced examples of a docs page, so that tests run what users read."""

import re

from projects import ROOT

_FENCE = re.compile(r"^(<!-- needs: [^\n]*-->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)


def examples(page, language):
    """The examples in `language`, except those marked as needing an outside service."""
    found = _FENCE.findall((ROOT / page).read_text(encoding="utf-8"))
    return [code for needs, written_in, code in found if written_in == language and not needs]
