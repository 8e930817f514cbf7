import json
from pathlib import Path

import pytest

from kensa.importing.importer import import_traces
from kensa.importing.sources import choose_sources
from kensa.records.settings import Settings


def _quiet(*progress):
    pass


@pytest.fixture
def bring_in(tmp_path, monkeypatch):
    """Imports paths, or contents that it first saves as export.json, in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def saved(source):
        if isinstance(source, Path):
            return str(source)
        text = source if isinstance(source, str | bytes) else json.dumps(source)
        Path("export.json").write_bytes(text.encode() if isinstance(text, str) else text)
        return "export.json"

    def run(*given, kind="auto", since=None, until=None, limit=None, **settings):
        names = [saved(source) for source in given]
        sources = choose_sources(kind, names, _quiet, since=since, until=until, limit=limit)
        return import_traces(sources, Settings(**settings), _quiet)

    return run
