"""Writes the report files that were asked for."""

import pkgutil
from pathlib import Path

from kensa.core.errors import StorageError
from kensa.core.files import write_file
from kensa.records.run import Run
from kensa.records.settings import Settings


def asked_for(settings: Settings) -> list[tuple[Path, str]]:
    """Each file with the name of its renderer, so that a run loads only the formats it writes."""
    formats = (
        (settings.junit_xml, "kensa.reports.junit:render_junit"),
        (settings.json_report, "kensa.results.store:encode_run"),
        (settings.markdown_report, "kensa.reports.markdown:render_markdown"),
        (settings.html_report, "kensa.reports.html.page:render_html"),
    )
    return [(Path(file), renderer) for file, renderer in formats if file]


def write_reports(run: Run, settings: Settings) -> None:
    """Tries each one, then raises the first refusal."""
    refusals = []
    for path, renderer in asked_for(settings):
        try:
            write_file(path, pkgutil.resolve_name(renderer)(run))
        except StorageError as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]
