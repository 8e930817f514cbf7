"""Writes the report files that were asked for."""

import pkgutil
from pathlib import Path

from kensa.core.errors import StorageError
from kensa.core.files import write_file
from kensa.records.run import Run
from kensa.records.settings import Settings


def write_reports(run: Run, settings: Settings) -> None:
    """Tries each one, then raises the first refusal."""
    # By name, so that a run loads no format that it does not write.
    wanted = (
        (settings.junit_xml, "kensa.reports.junit:render_junit"),
        (settings.json_report, "kensa.results.store:encode_run"),
        (settings.markdown_report, "kensa.reports.markdown:render_markdown"),
        (settings.html_report, "kensa.reports.html.page:render_html"),
    )
    refusals = []
    for file, renderer in wanted:
        if file:
            try:
                write_file(Path(file), pkgutil.resolve_name(renderer)(run))
            except StorageError as error:
                refusals.append(error)
    if refusals:
        raise refusals[0]
