"""Writes the pytest file for one idea, and recognises such a file if nobody has edited it."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kensa.core.jsonable import jsonable
from kensa.core.secrets import scrub_value
from kensa.evals.checks import each_mock, every_question, parts_of, questions_of, split_error
from kensa.ideas.literals import INDENT, WIDTH, Code, bracketed, exploded, flat
from kensa.ideas.store import function_name
from kensa.records.ideas import Checks, Idea, Mocks
from kensa.traces.dialects.values import as_dict
from kensa.trial.containing import Containing


def source_of(idea: Idea) -> str:
    fixtures = ["case", "kensa_run"]
    if (on_trace := list(_trace_assertions(idea.checks))) or idea.checks.judge:
        fixtures.append("kensa_trace")
    if mocking := list(_mocking(idea.case.mocks)):
        fixtures.append("kensa_tools")
    on_output = list(_output_assertions(idea.checks))
    lines = [
        *_imports(idea.checks),
        "",
        *exploded("CASE = kensa_case(", _case_arguments(idea), ")", 0),
        "",
        "",
        '@pytest.mark.parametrize("case", [CASE])',
        *bracketed(f"def {function_name(idea)}(", [("", Code(each)) for each in fixtures], "):", 0),
        *mocking,
        f"{INDENT}{'output = ' if on_output else ''}case.run(kensa_run)",
        "",
        *on_trace,
        *on_output,
    ]
    return _signed("\n".join(lines) + "\n")


def is_unedited(source: str) -> bool:
    return source == _signed(source.partition("\n")[2])


def _signed(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()[:8]
    return (
        f"# Written by `kensa generate` ({digest}). Once edited, it is never overwritten.\n{body}"
    )


def _imports(checks: Checks) -> Iterator[str]:
    given = (value for question in every_question(checks) for _, value in question.keywords)
    values = [inner for each in given for inner in (each, *as_dict(each).values())]
    if checks.output_matches or any(isinstance(each, re.Pattern) for each in values):
        yield from ("import re", "")
    yield "import pytest"
    used = {
        "answer_contains": checks.output_contains,
        "answer_excludes": checks.output_excludes,
        "answer_text": checks.answers or checks.output_matches,
        "containing": any(isinstance(each, Containing) for each in values),
        "judge": checks.judge,
        "kensa_case": True,
        "schema_breach": checks.output_schema is not None,
    }
    names = [name for name in used if used[name]]
    line = f"from kensa.pytest import {', '.join(names)}"
    wrapped = ["from kensa.pytest import (", *(f"{INDENT}{name}," for name in names), ")"]
    yield from [line] if len(line) <= WIDTH else wrapped


def _literal(value: Any) -> Any:
    if isinstance(value, re.Pattern):
        return Code(f"re.compile({flat(value.pattern)})")
    if isinstance(value, Containing):
        return Code(f"containing({', '.join(map(flat, value.texts))})")
    if isinstance(value, dict):
        return {str(jsonable(key)): _literal(each) for key, each in value.items()}
    return jsonable(value)


def _case_arguments(idea: Idea) -> list[tuple[str, Any]]:
    case = idea.case
    given = {"messages": case.messages} if case.messages else {"input": case.input}
    notes = {"tags": case.tags, "title": idea.title, "trace_ids": idea.evidence.trace_ids}
    fields = {"id": idea.id} | given | {name: value for name, value in notes.items() if value}
    return [(f"{name}=", value) for name, value in scrub_value(jsonable(fields)).items()]


def _mocking(mocks: Mocks) -> Iterator[str]:
    """An exception's name is the one text that becomes code: lint lets only built-in ones by."""
    for tool, mock in each_mock(mocks):
        given = scrub_value(jsonable(msgspec.to_builtins(mock)))
        given.pop("optional", None)  # In Python, every mock is.
        if mock.raises:
            name, message = split_error(given["raises"])
            yield from bracketed(f"error = {name}(", [("", message)] if message else [], ")", 1)
            given["raises"] = Code("error")
        arguments = [("", tool), *((f"{name}=", value) for name, value in given.items())]
        yield from bracketed("kensa_tools.mock(", arguments, ")", 1)


def _trace_assertions(checks: Checks, trace: str = "kensa_trace") -> Iterator[str]:
    for question in questions_of(checks):
        subject = f"{trace}.{question.path}"
        arguments = [("", value) for value in question.arguments]
        arguments += [(f"{name}=", _literal(value)) for name, value in question.keywords]
        if question.at_most is None:
            opening = f"assert {'not ' * question.is_negated}{subject}("
            yield from bracketed(opening, arguments, ")", 1)
            continue
        if arguments:
            yield from bracketed(f"calls = {subject}(", arguments, ")", 1)
            subject = "calls"
        yield f"{INDENT}assert {subject} <= {str(question.at_most).removesuffix('.0')}"
    for method, key, own in parts_of(checks):
        yield from _trace_assertions(own, f"{trace}.{method}({flat(key)})")


def _output_assertions(checks: Checks) -> Iterator[str]:
    """The judge comes last, so that a failed check spends no judge tokens."""
    if checks.answers:
        yield f"{INDENT}assert answer_text(output)"
    for name, texts, test in (
        ("expected", checks.output_contains, "answer_contains(output, text)"),
        ("forbidden", checks.output_excludes, "answer_excludes(output, text)"),
        ("patterns", checks.output_matches, "re.search(text, answer_text(output))"),
    ):
        if texts:
            yield from bracketed(f"{name} = [", [("", text) for text in texts], "]", 1)
            yield f"{INDENT}for text in {name}:"
            yield f"{INDENT * 2}assert {test}"
    if checks.output_schema is not None:
        schema = jsonable(checks.output_schema).items()
        yield from bracketed("schema = {", [(f"{flat(k)}: ", v) for k, v in schema], "}", 1)
        yield f"{INDENT}assert not schema_breach(output, schema)"
    for criteria in checks.judge:
        asked = [("", Code("output")), ("", criteria), ("input=", Code("case.input"))]
        asked.append(("trace=", Code("kensa_trace")))
        if checks.context is not None:
            asked.append(("context=", scrub_value(jsonable(checks.context))))
        yield from bracketed("result = judge(", asked, ")", 1)
        yield f"{INDENT}assert result.passed, result.reasoning"
