"""Every change that Kensa makes to another library: one table, and the code that applies it.

A wrapper takes wrapt's four arguments: the function, its instance, `args` and `kwargs`. Only
`child_startup/` patches by itself, since it runs in Pythons that have neither Kensa nor wrapt.
"""

import functools
import operator
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import wrapt

Scope = Literal["capture", "other_files", "seeds", "breakpoints", "tls", "help", "ray"]
Wrapper = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclass(frozen=True)
class Patch:
    module: str
    attribute: str
    wrapper: str
    """`module:function` under kensa.capture, or the name under which `install` is given it."""
    takes_module: bool = False
    """True if the wrapper takes the library's module first."""
    is_optional: bool = False
    """True if the versions that lack the attribute need no patch."""
    needs: tuple[str, str] | None = None
    """An attribute that shows the library to be new enough, and the version that brought it."""


_NO_KEY = "missing_keys:watch"
_SOCKETS = "transports.websockets:connect"

# Module, attribute and wrapper. A release that lacks one leaves calls with no known agent, and
# the checks that rest on those are errors.
_FRAMEWORKS = (
    ("agents.run", "run_single_turn", "openai_turn"),
    ("agents.run", "resolve_interrupted_turn", "openai_turn"),
    ("agents.run_internal.run_loop", "run_single_turn_streamed", "openai_turn"),
    ("agents.run_internal.run_loop", "resolve_interrupted_turn", "openai_turn"),
    *(
        (f"agents.run_internal.{module}", "resolve_approval_rejection_message", "openai_denial")
        for module in ("tool_execution", "tool_actions", "turn_resolution")
    ),
    ("agents.run_internal.turn_resolution", "execute_handoffs", "openai_hand_off"),
    ("agents.tool", "_FailureHandlingFunctionToolInvoker.__call__", "openai_tool"),
    ("agents.tool", "maybe_invoke_function_tool_failure_error_function", "openai_tool_error"),
    ("smolagents.agents", "MultiStepAgent._run_stream", "run_agent"),
    *(
        (f"pydantic_ai.{module}", "set_current_run_context", "pydantic_context")
        for module in ("agent", "_agent_graph", "tool_manager")
    ),
    ("pydantic_ai.tool_manager", "ToolManager._execute_tool_call_impl", "pydantic_tool"),
    ("pydantic_ai.tool_manager", "ToolManager.execute_output_tool_call", "pydantic_output"),
    ("pydantic_ai._deferred", "DeferredToolRequests.__init__", "pydantic_pause"),
    ("pydantic_ai._tool_execution", "build_tool_return_part", "pydantic_result"),
    ("langgraph.pregel.main", "Pregel.stream", "run_graph"),
    ("langgraph.pregel.main", "Pregel.astream", "run_graph"),
    ("langgraph.pregel._runner", "run_with_retry", "run_node"),
    ("langgraph.pregel._runner", "arun_with_retry", "run_node"),
    ("langgraph.errors", "GraphInterrupt.__init__", "graph_interrupt"),
    ("langchain_core.tools.base", "BaseTool.run", "langchain_tool"),
    ("langchain_core.tools.base", "BaseTool.arun", "langchain_tool"),
    ("langchain_core.tools.base", "_handle_tool_error", "langchain_handled_error"),
    ("langchain_core.tools.base", "_handle_validation_error", "langchain_handled_error"),
    ("strands.agent.agent", "Agent.stream_async", "run_agent"),
    ("strands.agent._agent_as_tool", "_AgentAsTool.stream", "strands_agent_tool"),
    ("google.adk.agents.base_agent", "BaseAgent.run_async", "run_agent"),
    ("google.adk.tools.agent_tool", "AgentTool.run_async", "adk_agent_tool"),
    ("google.adk.tools.agent_tool", "_SingleTurnAgentTool.run_async", "adk_agent_tool"),
)
_SMOLAGENTS = (
    ("smolagents.agents", "ToolCallingAgent.execute_tool_call", "smolagents_tool"),
    ("smolagents.tools", "Tool.__call__", "smolagents_call"),
    ("smolagents.agents", "MultiStepAgent.__call__", "smolagents_managed"),
    ("smolagents.agents", "MultiStepAgent._handle_max_steps_reached", "smolagents_limit"),
)

PATCHES: dict[Scope, list[Patch]] = {
    "capture": [
        Patch("threading", "Thread.start", "threads:start_thread"),
        Patch(
            "concurrent.futures.thread", "ThreadPoolExecutor.submit", "threads:submit_to_threads"
        ),
        Patch(
            "concurrent.futures.process",
            "ProcessPoolExecutor.submit",
            "threads:submit_to_processes",
        ),
        Patch("multiprocessing.pool", "ApplyResult.__init__", "threads:give_pool_a_job"),
        Patch("multiprocessing.pool", "IMapIterator.__init__", "threads:give_pool_a_job"),
        Patch("multiprocessing.process", "BaseProcess.start", "threads:start_process"),
        Patch("subprocess", "Popen.__init__", "threads:open_process"),
        Patch("os", "system", "threads:run_line"),
        Patch("socket", "socket.connect", "io_events:connect"),
        Patch("multiprocessing.util", "_args_from_interpreter_flags", "threads:hand_flags_on"),
        Patch("httpx", "Client.send", "transports.httpx:send", takes_module=True),
        Patch("httpx", "AsyncClient.send", "transports.httpx:send_async", takes_module=True),
        Patch("httpx2", "Client.send", "transports.httpx:send", takes_module=True),
        Patch("httpx2", "AsyncClient.send", "transports.httpx:send_async", takes_module=True),
        *(
            Patch(f"dspy._vendor.lm15.transports.{module}", method, wrapper, takes_module=True)
            for module, method, wrapper in (
                ("_sync", "StdlibTransport.stream", "transports.lm15:stream"),
                ("_async", "StdlibAsyncTransport._do_stream", "transports.lm15:stream_async"),
            )
        ),
        Patch(
            "urllib3", "HTTPConnectionPool.urlopen", "transports.urllib3:urlopen", takes_module=True
        ),
        Patch(
            "urllib.request",
            "AbstractHTTPHandler.do_open",
            "transports.urllib:do_open",
            takes_module=True,
        ),
        Patch(
            "aiohttp",
            "ClientSession._request",
            "transports.aiohttp:request",
            takes_module=True,
            needs=("BytesPayload.as_bytes", "3.12.14"),
        ),
        Patch("websockets.asyncio.client", "connect.__init__", _SOCKETS),
        Patch("websockets.sync.client", "connect", _SOCKETS),
        Patch("websockets.sync.client", "reconnect.__init__", _SOCKETS, is_optional=True),
        Patch("mcp", "ClientSession.send_request", "mcp.client:send_request", takes_module=True),
        Patch("mcp", "ClientSession.__aexit__", "mcp.client:close"),
        Patch("openai", "OpenAI.__init__", _NO_KEY, is_optional=True),
        Patch("openai", "AsyncOpenAI.__init__", _NO_KEY, is_optional=True),
        Patch("openai", "AzureOpenAI.__init__", _NO_KEY, is_optional=True),
        Patch("openai", "AsyncAzureOpenAI.__init__", _NO_KEY, is_optional=True),
        Patch("anthropic", "Anthropic._validate_headers", _NO_KEY, is_optional=True),
        Patch("anthropic", "AsyncAnthropic._validate_headers", _NO_KEY, is_optional=True),
        Patch("google.genai", "Client.__init__", _NO_KEY),
        Patch("botocore.auth", "SigV4Auth.add_auth", "missing_keys:watch_signer"),
        Patch("botocore.auth", "SigV4Auth.add_auth", "signing:remember_signer"),
        Patch("botocore.crt.auth", "CrtSigV4Auth.add_auth", "signing:remember_signer"),
        Patch("opentelemetry.trace", "NoOpTracer.start_span", "otel:start_span"),
        Patch("opentelemetry.trace", "NoOpTracer.start_as_current_span", "otel:start_as_current"),
        Patch("opentelemetry.sdk.trace", "Tracer.start_span", "otel:start_span"),
        Patch("opentelemetry.sdk.trace", "Span.end", "otel:end_span"),
        *(Patch(*row[:2], f"frameworks:{row[2]}", is_optional=True) for row in _FRAMEWORKS),
        *(Patch(*row[:2], f"code_agents:{row[2]}", is_optional=True) for row in _SMOLAGENTS),
    ],
    "other_files": [
        Patch("builtins", "open", "open_file"),
        Patch("io", "open", "open_file"),
        Patch("tokenize", "_builtin_open", "open_file"),
        Patch("importlib.machinery", "SourceFileLoader.get_code", "get_code"),
        Patch("importlib.machinery", "SourceFileLoader.get_data", "get_data"),
        Patch("os", "open", "open_path"),
        Patch("os", "stat", "stat_path"),
        Patch("os", "listdir", "list_path"),
        Patch("os", "scandir", "list_path"),
    ],
    "seeds": [Patch("random", "seed", "seed_global"), Patch("random", "Random.seed", "seed_own")],
    "breakpoints": [Patch("pdb", "set_trace", "refuse"), Patch("pytest", "set_trace", "refuse")],
    "tls": [Patch("httpx2._transports.default", "create_ssl_context", "create")],
    "help": [
        Patch("typer.core", "TyperOption.display_type_rich", "placeholder"),
        Patch("typer.core", "TyperArgument.display_type_rich", "placeholder"),
    ],
    "ray": [Patch("ray._private.worker", "print_to_stdstream", "print_notice")],
}

# What Kensa replaces in single objects of other libraries, by their class.
FIELDS = {
    "Metafunc": ("_calls",),
    "TempPathFactory": ("_given_basetemp", "_basetemp"),
    "TerminalReporter": ("_tw",),
    "_FailureHandlingFunctionToolInvoker": ("_invoke_tool_impl",),
    "Response": ("stream",),
    "HTTPResponse": ("fp",),
    "ClientResponse": ("content",),
    "TransportResponse": ("_chunks", "_release"),
}

failed_patches: dict[str, str] = {}
"""What went wrong with each library that capture could not hook. Each is a hole in a trace."""

_awaited: set[tuple[Scope, Patch]] = set()
_modules: dict[tuple[Scope, Patch], object] = {}
"""The module that each was last applied to."""
_undoing: dict[Scope, dict[tuple[object, str, str], Callable[[], None]]] = {}


def install(scope: Scope, **wrappers: Wrapper) -> None:
    """Patch each library now, or as it is imported. A repeat catches one that was imported anew."""
    _undoing.setdefault(scope, {})
    for patch in PATCHES[scope]:
        key = (scope, patch)
        if key not in _awaited and _modules.get(key, key) is not sys.modules.get(patch.module):
            _awaited.add(key)
            hook = functools.partial(_apply, scope, patch, wrappers)
            wrapt.register_post_import_hook(hook, patch.module)


def uninstall(scope: Scope) -> None:
    for undo in reversed(_undoing.pop(scope, {}).values()):
        undo()
    for patch in PATCHES[scope]:
        _modules.pop((scope, patch), None)


def wrap(holder: Any, name: str, wrapper: Wrapper) -> Callable[[], None]:
    """Returns what undoes it. Outside the table, it is for classes met only at run time."""
    own = vars(holder).get(name)
    original = wrapt.resolve_path(holder, name)[2]
    wrapped = _Wrapped(original, wrapper)
    wrapped._self_place = (
        f"{getattr(holder, '__module__', '')}:{holder.__name__}.{name}"
        if isinstance(holder, type)
        else f"{holder.__name__}:{name}"
    )
    setattr(holder, name, wrapped)
    return lambda: delattr(holder, name) if own is None else setattr(holder, name, own)


def assign(holder: object, **values: object) -> None:
    """Replace fields of one object. Setting a field that a release has renamed would do nothing."""
    for name, value in values.items():
        if not any(name in names for names in FIELDS.values()) or not hasattr(holder, name):
            raise AttributeError(f"Kensa cannot replace {type(holder).__name__}.{name}.")
        setattr(holder, name, value)


def _apply(scope: Scope, patch: Patch, wrappers: dict[str, Wrapper], module: Any) -> None:
    """A release of a library that Kensa does not fit leaves a hole, and still imports."""
    _awaited.discard((scope, patch))
    if (undoing := _undoing.get(scope)) is None:
        return
    _modules[scope, patch] = module
    try:
        if patch.needs and not _has(module, patch.needs[0]):
            raise ImportError(f"{patch.module} must be {patch.needs[1]} or later")
        if patch.is_optional and not _has(module, patch.attribute):
            return
        *path, name = patch.attribute.split(".")
        holder = functools.reduce(getattr, path, module)
        wrapper = wrappers.get(patch.wrapper) or _own_wrapper(patch.wrapper)
        if (key := (holder, name, patch.wrapper)) not in undoing:  # httpx2 can stand in for httpx.
            undoing[key] = wrap(
                holder, name, functools.partial(wrapper, module) if patch.takes_module else wrapper
            )
    except Exception as error:
        if scope == "capture":
            failed_patches[patch.module] = f"{type(error).__name__}: {error}"
        elif scope not in ("tls", "help", "ray"):  # Those only make it quicker or tidier.
            raise


def _own_wrapper(name: str) -> Wrapper:
    """Looked up at each call, since the wrapper's module may be what is importing the library."""
    path, _, function = name.partition(":")
    module = pkgutil.resolve_name(f"kensa.capture.{path}:")
    return lambda *args: getattr(module, function)(*args)


def _has(module: Any, attribute: str) -> bool:
    try:
        operator.attrgetter(attribute)(module)
    except AttributeError:
        return False
    return True


class _Bound(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._self_instance is None:
            return self._self_parent.__reduce_ex__(protocol)
        return getattr, (self._self_instance, self.__name__)

    __copy__ = __deepcopy__ = None  # type: ignore[assignment]


class _Wrapped(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Unlike wrapt's own, it can be copied and pickled, as in `pool.map(os.system, commands)`."""

    __bound_function_wrapper__ = _Bound
    __copy__ = __deepcopy__ = None  # type: ignore[assignment]
    _self_place = ""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (self._self_place,)
