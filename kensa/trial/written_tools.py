"""Which of the names that a model wrote as text are tools that may have run unseen."""

import builtins
import re
from functools import cached_property

from kensa.traces.prompts import SYSTEM_ROLES, said_in
from kensa.traces.tool_names import (
    Name,
    pattern_of,
    snake_case,
    spelt,
    tool_name,
)
from kensa.traces.written_calls import Form, Written, find_written, writes_call
from kensa.traces.written_commands import is_identifier
from kensa.trial.known_tools import FINAL_ANSWER, KnownTools

# A prompt asks for these to mark the parts of a reply, whatever functions the project has.
_REPLY_TAG = re.compile(
    r"<(?:code|(?:final_)?answer|think(?:ing)?|thought|reasoning|plan|re(?:sponse|ply|sult)|output)>"
)


class WrittenTools:
    """As of one snapshot of the trace."""

    def __init__(self, known: KnownTools) -> None:
        self._known = known

    def find(self, name: Name) -> Written | None:
        """Where the model wrote a tool of that name, at a time when a run would leave no trace."""
        pattern, bare = pattern_of(name), tool_name(spelt(name)).bare
        words = snake_case(bare)

        def is_it(each: Written) -> bool:
            if pattern:
                return " " not in each.name and tool_name(each.name).answers_to(name)
            if bare not in each.name:
                return each.is_shaped and snake_case(each.name) == words
            return each.name == name or tool_name(each.name).bare == bare

        def may_be_tool(each: Written) -> bool:
            # A pattern also fits the fields and other words around the tools that a prompt lists.
            is_weak = each.form is Form.LOOSE or (not each.is_shaped and self._lists_functions)
            if not (each.is_variable or (pattern and is_weak)):
                return True
            return self._is_tool(each) or each.name in self._known.sources.functions

        found = (w for w in self._written if is_it(w) and not self._is_seen(w) and may_be_tool(w))
        return next(
            (w for w in found if not (w.inside and self._known.fits(name, w.inside.tool))), None
        )

    @cached_property
    def tools(self) -> list[Written]:
        """The calls in replies' text that are of the agent's tools, and would leave no trace."""
        calls = (
            each
            for each in self._written
            if each.is_shaped or (each.form is Form.CODE and self._is_plainly_code(each.name))
        )
        unseen = (each for each in calls if not (each.inside or self._is_seen(each)))
        tools = {w.name: w for w in unseen if w.form is Form.DECLARED or self._is_tool(w)}
        return list(tools.values())

    @property
    def replies(self) -> list[str]:
        """The whole text of each reply that holds code, or something in the shape of a call."""
        return [
            turn.text for turn in self._known.calls.turns if turn.text and writes_call(turn.text)
        ]

    def is_managed_agent(self, name: str) -> bool:
        """smolagents lists one to the model as a function, though it has none."""
        return (
            f"def {name}(task: str" in self._prompts[0]
            and name not in self._known.sources.functions
        )

    @property
    def wrote_code(self) -> bool:
        return any(each.is_shaped and not self._is_seen(each) for each in self._written)

    @cached_property
    def _written(self) -> list[Written]:
        return find_written(self._known.calls)

    def _is_seen(self, written: Written) -> bool:
        names = {written.name, tool_name(written.name).bare, snake_case(written.name)}
        since = [ns for own, ns in self._known.sources.watched.items() if not names.isdisjoint(own)]
        if since and min(since) <= written.at_ns:
            return True
        return any(map(self._known.is_decorated if since else self._known.leaves_span, names))

    def _is_plainly_code(self, name: str) -> bool:
        """Whether it could not be in code by chance, as `read` or `search` could."""
        return is_identifier(name) or f"def {name}(" in self._prompts[0]

    @cached_property
    def _lists_functions(self) -> bool:
        return re.search(r"\bdef \w+\(", self._prompts[0]) is not None

    def _is_tool(self, written: Written) -> bool:
        if (name := written.name) == FINAL_ANSWER or hasattr(builtins, name):
            return False
        if (
            name in self._known.calls.offered_tools
            or name in self._known.sources.settings.known_tools
        ):
            return True
        system, everything = self._prompts
        if f"def {name}(" in system:
            return True
        is_other = written.is_variable or _REPLY_TAG.match(written.quote)
        return not is_other and name in everything and name in self._known.sources.functions

    @cached_property
    def _prompts(self) -> tuple[str, str]:
        """The system prompts; and those with what the user said."""
        ids = {turn.span_ids[0] for turn in self._known.calls.turns}
        said = [
            e for span in self._known.totals.spans if span.span_id in ids for e in said_in(span)
        ]
        system = "\n".join({str(each.value) for each in said if each.role in SYSTEM_ROLES})
        return system, "\n".join({system, *(str(e.value) for e in said if e.role == "user")})
