"""The options that ask for a report file, shared by every command that can write one."""

from typing import Annotated, Any

import typer


def _file_option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, metavar="FILE", rich_help_panel="Reports")


JunitOption = Annotated[
    str | None, _file_option("--junit-xml", "--junit", help="Write JUnit XML, for CI.")
]
JsonReportOption = Annotated[
    str | None, _file_option("--json-report", help="Write the result as JSON.")
]
MarkdownOption = Annotated[
    str | None,
    _file_option(
        "--markdown-report", "--markdown", help="Write Markdown that fits a pull-request comment."
    ),
]
HtmlOption = Annotated[
    str | None,
    _file_option("--html-report", "--html", help="Write one HTML page that works offline."),
]
