"""Mocks and watches of MCP tools, and the names that wait for a server to list them."""

import contextlib
import difflib
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

from kensa.capture.chain import Call, Refuse
from kensa.capture.mcp.client import open_sessions
from kensa.capture.mcp.requests import Answer, McpCall
from kensa.capture.sink import Sink, enclosure
from kensa.records.trial import Fault
from kensa.traces.calls import MOCKED
from kensa.traces.offers import offered_in
from kensa.traces.tool_names import ToolName, has_prefix, mcp_tool, tool_name
from kensa.trial.filters import brief
from kensa.trial.mocking.mocks import ControlledTool, Mock
from kensa.trial.tool_objects import TOOL_METHODS
from kensa.wire import mcp
from kensa.wire.failures import describe
from kensa.wire.instructions import offer_of
from kensa.wire.shapes import Json

# At 0.8, `refund_order` would be taken for a slip of `find_order`.
_LIKENESS = 0.85
_READ = (
    "Kensa reads the `mcp` package in the trial's own process and, with --gateway, a child's "
    "servers over HTTP; a host with TLS must be in model_hosts."
)


class McpTools:
    def __init__(
        self,
        sink: Sink,
        controlled: Callable[[], Collection[ControlledTool]],
        find_again: Callable[[str], bool],
        add_fault: Callable[[Fault], None],
    ) -> None:
        """`find_again` controls the function of that name, if the agent has loaded one by now."""
        self.waiting: dict[str, str] = {}
        """The names that match no function, each with what the search for one said."""
        self._called: set[ToolName] = set()
        self._sink = sink
        self._controlled = controlled
        self._find_again = find_again
        self._add_fault = add_fault
        sink.mcp_servers |= dict.fromkeys(open_sessions.values(), False)

    def answer(self, call: McpCall) -> Answer | None:
        called = mcp_tool(call.name, call.server.name)
        around = span[0].attributes if (span := enclosure.get()) and span[0].is_open else {}
        if around.get(MOCKED) and around.get("gen_ai.tool.name") == call.name:
            return None  # A `calls` function is wrapping the real tool.
        self._called.add(called)
        definition = call.server.tools.get(call.name)
        arguments = mcp.converted(call.arguments, definition)
        for tool in self._controlled():
            names = [tool.names[0], *(name for name in tool.names if name not in TOOL_METHODS)]
            if not any(map(called.answers_to, names)):
                continue
            if tool.has_mocks and (problem := mcp.refusal(call.arguments, definition)):
                return _error(f"Invalid arguments for tool {call.name}: {problem}")
            if mock := tool.take(call.name, arguments):
                break
        else:
            return self._stop_if_meant(called)

        async def outcome() -> Json:
            try:
                value = await _value(tool, mock, arguments, self._add_fault)
            except BaseException as error:
                if not isinstance(error, Exception) and type(error).__name__ != "Failed":
                    raise
                return {"result": mcp.error_result(str(error) or describe(error))}
            return {"result": mcp.result_for(value, definition) or self._unfit(call, value)}

        return Answer(outcome, is_mock=True)

    def check_offers(self, call: Call) -> Call | Refuse:
        """Stops a model request whose reply could set off a tool that the test meant to control."""
        if not self.waiting or call.actor != "agent":
            return call
        offered = list(offered_in([offer_of(call.route.body)]))
        for name in list(self.waiting):
            if problem := self._problem(name, offered, call.route.body):
                if self._find_again(name):
                    continue
                message = f"{problem} The request was not sent, so the tool did not run."
                return Refuse(Fault(kind="test", code="unread_server", message=message))
        return call

    def never_found(self) -> Iterator[Fault]:
        listed = self._known()
        for name, said in self.waiting.items():
            if not any(tool.answers_to(name) for tool in listed):
                names = ", ".join(sorted({tool.bare for tool in listed})[:12])
                servers = f"The MCP servers listed: {names}." if names else _READ
                message = f"{said} No MCP server listed it either. {servers}"
                yield Fault(kind="test", code="unknown_mock", message=message)

    def _known(self) -> list[ToolName]:
        """A client may call a tool without asking for the list."""
        listed = [tool for server in list(self._sink.mcp_servers) for tool in server.tool_names]
        return [*listed, *self._called]

    def _stop_if_meant(self, called: ToolName) -> Answer | None:
        """For a call that the agent's own code makes, with no model request to stop."""
        problems = (self._wrong_server(name, [called]) for name in list(self.waiting))
        if not (problem := next(filter(None, problems), None)):
            return None
        message = f"{problem} The call was not sent."
        self._add_fault(Fault(kind="test", code="unknown_mock", message=message))
        return _error(message)

    def _wrong_server(self, name: str, tools: list[ToolName]) -> str | None:
        """Why `name` may mean one of these. A client often has a name of its own for a server."""
        known, given = self._known(), tool_name(name)
        if any(tool.answers_to(name) for tool in known):
            return None
        if whole := next((tool for tool in tools if tool.belongs_to(name)), None):
            return f"{name!r} is a server. Give a tool, or '{whole.server}.*' for all of them."
        if given.server is None or any(tool.server == given.server for tool in known):
            return None
        if meant := next((tool for tool in tools if tool.answers_to(given.bare)), None):
            own = f"{meant.server}.{meant.bare}" if meant.server else meant.bare
            return f"No MCP server so far calls itself {given.server!r}. Did you mean {own!r}?"
        return None

    def _problem(self, name: str, offered: list[ToolName], request: Json) -> str | None:
        read = [tool for server in self._sink.read_servers() for tool in server.tool_names]
        own = [tool for tool in read if tool.answers_to(name)]
        for server, allowed in mcp.hosted_servers(request):
            if any(mcp_tool(t, server).answers_to(name) for t in allowed or ()) or (
                allowed is None and not own
            ):
                return (
                    f"The test controls {name!r}, and the model is offered the hosted MCP server "
                    f"{server!r}, whose tools the provider calls itself. Connect to that server "
                    "from the agent, point it at a test server, or leave the tool out of its "
                    "allowed_tools."
                )
        meant = [tool for tool in offered if tool.answers_to(name)]
        if not own:
            others = [t for t in offered if not any(each.answers_to(t.bare) for each in read)]
            meant += [tool for tool in others if has_prefix(tool.written, name)]
        if len(meant) > len(own):
            if bare := next((t.bare for t in read if has_prefix(name, t.bare)), None):
                return f"{name!r} is the agent's name for an MCP tool. Give its own: {bare!r}."
            return (
                f"The model is offered {meant[-1].written!r}, which the test controls, but it is "
                "no function of this project, and Kensa has not read its MCP server. "
                f'{_READ} For a function, give "module:function". For a tool whose class '
                "inherits the method that does its work, give that method."
            )
        if problem := self._wrong_server(name, [*read, *offered]):
            return problem
        names = [] if own else [tool.bare for tool in (*read, *offered)]
        if near := difflib.get_close_matches(name, names, 1, _LIKENESS):
            return f"{name!r} is no function, and no MCP server lists it. Did you mean {near[0]!r}?"
        return None

    def _unfit(self, call: McpCall, value: Any) -> Json:
        """The agent would take its client's complaint for the tool's own failure, and carry on."""
        message = (
            f"The mock of {call.name} gave {brief(value)}, which does not fit the tool's output "
            f"schema. Give a value that fits: {call.server.tools[call.name]['outputSchema']!s:.600}"
        )
        self._add_fault(Fault(kind="test", code="unfit_mock", message=message))
        return mcp.error_result(message)


def _error(message: str) -> Answer:
    async def outcome() -> Json:
        return {"result": mcp.error_result(message)}

    return Answer(outcome, is_mock=True)


async def _value(
    tool: ControlledTool, mock: Mock, arguments: Json, add_fault: Callable[[Fault], None]
) -> Any:
    if mock.raises is not None:
        raise mock.raises
    if mock.calls is None:
        return mock.returns
    with contextlib.suppress(ValueError):  # A builtin, such as dict, has no signature.
        signature = inspect.signature(mock.calls)
        if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
            taken = {key: value for key, value in arguments.items() if key in signature.parameters}
        else:
            taken = arguments
        try:
            signature.bind(**taken)
        except TypeError as error:
            message = (
                f"The `calls` function of {tool.names[0]} does not take its arguments: {error}. "
                f"It is given these by name: {', '.join(arguments) or 'none'}. Give the rest a "
                "default."
            )
            add_fault(Fault(kind="test", code="unfit_mock", message=message))
            raise
        arguments = taken
    with tool.noting_slips():
        return await value if inspect.isawaitable(value := mock.calls(**arguments)) else value
