"""Which of the names that a model wrote as text are tools that may have run unseen."""

import builtins
import re
from collections.abc import AsyncIterator, Iterator
from functools import cached_property

from kensa.core.jsonable import jsonable
from kensa.traces.agent_call import AgentCall
from kensa.traces.answers import texts_in
from kensa.traces.dialects.conversation import offered_tools
from kensa.traces.dialects.values import parsed
from kensa.traces.prompts import SYSTEM_ROLES, said_in
from kensa.traces.tool_names import (
    Name,
    pattern_of,
    snake_case,
    spelt,
    tool_name,
)
from kensa.traces.written_calls import Form, Written, find_written, is_under_tool_key, writes_call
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
            if not (each.is_variable or pattern):
                return True
            if self._is_tool(each) or each.name in self._known.sources.functions:
                return True
            return not each.is_variable and self._is_evident(each)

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
        return find_written(self._known.calls, self._spoken())

    def _spoken(self) -> dict[str, set[str]]:
        """Replies that the agent does not run, each with the tools that its request offered.

        An agent that runs a call which leaked into text looks for one only if the reply made no
        proper call, and then asks the model again or returns something else.
        """
        calls, spans = self._known.calls, {s.span_id: s for s in self._known.totals.spans}
        asking = {call.requested_by for call in calls.tools}
        latest = calls.turns[::-1]
        ending = {
            last.span_ids[0]: run
            for run in self._known.sink.ownership.runs
            if (last := next((turn for turn in latest if run.covers(turn.start_ns)), None))
        }
        spoken = {}
        for turn in calls.turns:
            key, text = turn.span_ids[0], turn.text or ""
            own = (spans[each].attributes for each in turn.span_ids if text and each in spans)
            names = {name for each in own for name in offered_tools(each) if name in text}
            if names and (key in asking or (key in ending and _has_returned(ending[key], text))):
                spoken[key] = names
        return spoken

    def _is_evident(self, written: Written) -> bool:
        """Whether a name that only a pattern asks about is a tool, and not just any word.

        A model cannot call a tool of which it was never told.
        """
        name, tool, is_native = written.name, tool_name(written.name), bool(self._known.offers)
        if written.form is Form.DECLARED or tool.is_mcp or tool.server in ("tools", "functions"):
            return True
        if tool.bare == FINAL_ANSWER or _REPLY_TAG.match(written.quote):
            return False
        if any(each.bare == tool.bare for each in self._known.offers):
            return True
        if hasattr(builtins, name):
            return False
        if written.is_shaped and not (is_native or self._prompts[0]):
            return True  # The provider may keep the prompt that lists the tools.
        if written.is_shaped:
            is_call = True
        elif written.form is Form.LOOSE or self._lists_functions:
            is_call = False
        elif written.inside:
            is_call = is_identifier(name) or is_under_tool_key(name, written.inside.arguments)
        else:
            is_call = is_identifier(name) and not is_native
        return is_call and not self.told.isdisjoint((tool.bare, snake_case(tool.bare)))

    @cached_property
    def told(self) -> set[str]:
        """Each word of the prompts, of the tools' descriptions and of their results."""
        texts = [self._prompts[1], *(str(call.result) for call in self._known.calls.tools)]
        texts += [offer.decode() for offer in list(self._known.sink.log.offers) if offer]
        text = "\n".join(texts).replace("\\n", "\n")
        return {*re.findall(r"\w+", text), *re.findall(r"[\w-]+", text)}

    def _is_seen(self, written: Written) -> bool:
        names = {written.name, tool_name(written.name).bare, snake_case(written.name)}
        since = [ns for own, ns in self._known.sources.watched.items() if not names.isdisjoint(own)]
        if since and min(since) <= written.at_ns and not self.is_managed_agent(written.name):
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


def _has_returned(run: AgentCall, reply: str) -> bool:
    """As text, or as the data that the text spells. A stream is taken to pass the reply on."""
    if isinstance(run.output, Iterator | AsyncIterator):
        return True
    returned = "".join(texts_in(jsonable(run.output)))
    return reply.strip() in returned or all(
        text.strip() in returned for text in texts_in(parsed(reply))
    )
