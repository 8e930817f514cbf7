"""The command that measures a judge against labels."""

from pathlib import Path
from typing import Annotated

import typer

from kensa.cli.output import JsonOption, make_console, print_json

commands = typer.Typer()


@commands.command()
def calibrate(
    labels: Annotated[
        Path,
        typer.Argument(help="CSV, TSV, JSON, JSONL or YAML with output, criteria and label."),
    ],
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="The judge to measure. Repeat it to compare several."),
    ] = None,
    criteria: Annotated[
        str | None, typer.Option(help="The criteria for rows that give none.")
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=1, max=100, help="How often each example is judged.")
    ] = 3,
    threshold: Annotated[
        float | None,
        typer.Option(help="Exit 1 if the true-positive or true-negative rate is below this."),
    ] = None,
    workers: Annotated[
        int, typer.Option("--workers", "-j", min=1, max=256, help="Calls at a time.")
    ] = 8,
    judge_timeout: Annotated[
        float | None, typer.Option(help="Seconds for a call's three attempts; 60 by default.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge against examples that you have labelled."""
    from kensa.calibration.display import print_calibration, progress_bar
    from kensa.calibration.labels import read_examples
    from kensa.calibration.measure import check_threshold, measure
    from kensa.core.settings import load_settings
    from kensa.judge.client import choose_model

    settings = load_settings({"judge_timeout": judge_timeout})
    examples = read_examples(labels, criteria)
    check_threshold(examples, threshold)
    judges = list(dict.fromkeys(choose_model(settings, model) for model in models or [""]))
    with progress_bar(make_console(stderr=True), len(examples) * len(judges) * repeats) as advance:
        found = measure(
            examples,
            judges,
            settings,
            repeats=repeats,
            workers=workers,
            threshold=threshold,
            advance=advance,
        )
    if as_json:
        print_json(found)
    else:
        print_calibration(make_console(), found)
    raise typer.Exit(found.exit_code)
