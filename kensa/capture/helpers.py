"""The recording helpers: context managers and decorators that never raise into the agent."""

import contextlib
import enum
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar, overload

from kensa.capture import children
from kensa.capture.decorating import Yielded, decorate
from kensa.capture.mirror import Mirror, application_provider
from kensa.capture.sink import LiveSpan, Sink, Sinks, active_sink, current_otel_span, enclosure
from kensa.core.jsonable import jsonable
from kensa.traces.calls import COST_USD, ERROR_CLASSES, RECORDED, RESULT_CLASS
from kensa.wire.failures import describe

F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound="SpanHandle")

RECORDED_AS = "_kensa_tool_name"
"""The attribute in which a decorated tool keeps its name."""

_UNSET: Any = object()
_ARGUMENTS = "gen_ai.tool.call.arguments"
_RESULT = "gen_ai.tool.call.result"
# Frameworks pass these to a tool beside its arguments, and each holds the whole conversation.
_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")

_declared_tools: set[str] = set()
"""Those decorated at import, or outside any trial. The others are their own trial's alone."""


def decorated_tools(sink: Sink) -> set[str]:
    """Each run of these tools leaves a span, so one that left none did not run."""
    return _declared_tools | sink.decorated_tools


def note_function(sink: Sink, tool: str, function: Callable[..., Any]) -> None:
    """Its signature tells a check which arguments the tool has."""
    sink.tool_functions.setdefault(tool, {})[getattr(function, "__code__", None)] = function


def _declare(name: str) -> None:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    in_function = frame.f_code.co_flags & inspect.CO_NEWLOCALS
    (Sinks.trial.decorated_tools if Sinks.trial and in_function else _declared_tools).add(name)


class SpanHandle:
    """One use of a helper."""

    def __init__(self, name: str, label: str, attributes: dict[str, Any]) -> None:
        self._live: LiveSpan | None = None
        self._mirror: Mirror | None = None
        self._attributes = dict(attributes)
        if (sink := active_sink()) and (owner := sink.owner()) != "test":
            self._attributes = jsonable(attributes)
            self._live = LiveSpan(sink, owner, name, self._attributes, label=label)
        if provider := application_provider():
            self._mirror = Mirror(provider, name)

    def _set(self, key: str, value: Any) -> None:
        self._attributes[key] = jsonable(value) if self._live else value

    def _keeps_result(self) -> bool:
        return False

    def _returned(self, value: Any) -> None:
        pass

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        with self._mirror.current() if self._mirror else contextlib.nullcontext():
            previous = enclosure.get()
            enclosure.set((self._live, current_otel_span()) if self._live else previous)
            try:
                yield
            finally:
                enclosure.set(previous)

    def _end(self, error: BaseException | None) -> None:
        if isinstance(error, GeneratorExit):
            error = None
        if self._live:
            self._live.end(describe(error) if error is not None else None)
        if self._mirror:
            shared = {k: v for k, v in self._attributes.items() if k not in (_ARGUMENTS, _RESULT)}
            self._mirror.end(shared, error)


class ToolHandle(SpanHandle):
    def set_result(self, result: Any) -> None:
        self._set(_RESULT, result)

    def _keeps_result(self) -> bool:
        return self._live is not None and _RESULT not in self._attributes

    def _returned(self, value: Any) -> None:
        if self._keeps_result():
            self.set_result(value)
            if kind := class_of_result([value.first] if type(value) is Yielded else value):
                self._set(RESULT_CLASS, kind)

    def _end(self, error: BaseException | None) -> None:
        if self._live and isinstance(error, Exception):
            self._set(ERROR_CLASSES, list(map(path_of_class, type(error).__mro__[:-2])))
        super()._end(error)


def path_of_class(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_of_result(value: Any) -> str | None:
    """None if JSON can stand for it. A list goes by its first item."""
    is_list = type(value) is list and bool(value)
    kind = type(value[0] if is_list else value)
    is_data = issubclass(kind, str | int | float | list | Mapping | None)
    if is_data and not issubclass(kind, enum.Enum):
        return None
    return path_of_class(kind) + "[]" * is_list


class ModelHandle(SpanHandle):
    def set_usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        for key, value in _usage(input_tokens, output_tokens, cost_usd).items():
            self._set(key, value)


class Recording(Generic[H]):
    """What a helper returns: use it in `with` or `async with`, or as a decorator."""

    def __init__(self, kind: type[H], name: str, label: str, attributes: dict[str, Any]) -> None:
        self._kind = kind
        self._name = name
        self._label = label
        self._attributes = attributes
        self._entered: list[tuple[H, contextlib.AbstractContextManager[None]]] = []
        self._sink = active_sink() if kind is not SpanHandle else None
        if self._sink:
            self._sink.awaits_entry(self, label)

    def __enter__(self) -> H:
        self._put_to_use()
        handle = self._kind(self._name, self._label, self._attributes)
        current = handle._current()
        current.__enter__()
        self._entered.append((handle, current))
        return handle

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        handle, current = self._entered.pop()
        current.__exit__(None, None, None)
        handle._end(error)

    async def __aenter__(self) -> H:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        self._put_to_use()
        is_tool = self._kind is ToolHandle
        if is_tool:
            _declare(self._attributes["gen_ai.tool.name"])

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> H | None:
            sink = active_sink()
            if sink is None and application_provider() is None:
                return None
            named = recorded_arguments(function, args, kwargs) if is_tool and sink else None
            if sink and named is not None and _ARGUMENTS not in self._attributes:
                note_function(sink, self._attributes["gen_ai.tool.name"], function)
            found = {} if named is None else {_ARGUMENTS: named}
            return self._kind(self._name, self._label, found | self._attributes)

        decorated = decorate(function, begin)
        if is_tool:
            setattr(decorated, RECORDED_AS, self._attributes["gen_ai.tool.name"])
        return decorated

    def _put_to_use(self) -> None:
        if self._sink:
            self._sink.awaits_entry(self, None)
            self._sink = None


@overload
def record_tool_call(
    name: str, *, arguments: Any = ..., result: Any = ..., **attributes: Any
) -> Recording[ToolHandle]: ...
@overload
def record_tool_call(name: F) -> F: ...
def record_tool_call(
    name: Any, *, arguments: Any = _UNSET, result: Any = _UNSET, **attributes: Any
) -> Any:
    """Record a tool call. As a decorator, it takes the arguments and result from the function."""
    if callable(name):
        return record_tool_call(name.__name__)(name)
    tool = str(jsonable(name))
    content = {k: v for k, v in {_ARGUMENTS: arguments, _RESULT: result}.items() if v is not _UNSET}
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, RECORDED: True}
    return Recording(ToolHandle, f"execute_tool {tool}", f"tool {tool}", attributes | content | own)


@overload
def record_llm_call(
    name: str = ...,
    *,
    provider: str | None = ...,
    model: str | None = ...,
    input_tokens: int | None = ...,
    output_tokens: int | None = ...,
    cost_usd: float | None = ...,
    **attributes: Any,
) -> Recording[ModelHandle]: ...
@overload
def record_llm_call(name: F) -> F: ...
def record_llm_call(
    name: Any = "llm.call",
    *,
    provider: str | None = None,
    model: str | None = None,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cost_usd: float | None = None,
    **attributes: Any,
) -> Any:
    """Record a model call that capture cannot see. Usage may follow, with `set_usage`."""
    if callable(name):
        return record_llm_call()(name)
    own = {"gen_ai.operation.name": "chat", RECORDED: True}
    own |= _usage(input_tokens, output_tokens, cost_usd)
    own |= _given({"gen_ai.provider.name": provider, "gen_ai.request.model": model})
    return Recording(ModelHandle, str(name), f"model call {model or name}", own | attributes)


@overload
def record_span(name: str, **attributes: Any) -> Recording[SpanHandle]: ...
@overload
def record_span(name: F) -> F: ...
def record_span(name: Any, **attributes: Any) -> Any:
    """Record any other step. Spans begun inside are its children."""
    if callable(name):
        return record_span(name.__name__)(name)
    return Recording(SpanHandle, str(name), str(name), attributes)


def _usage(
    input_tokens: int | None, output_tokens: int | None, cost_usd: float | None
) -> dict[str, Any]:
    return _given(
        {
            "gen_ai.usage.input_tokens": input_tokens,
            "gen_ai.usage.output_tokens": output_tokens,
            COST_USD: cost_usd,
        }
    )


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def named_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    try:
        signature = inspect.signature(function)
        given = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # It has no signature, or the call itself is about to fail.
        return None
    named: dict[str, Any] = {}
    for name, value in given.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif name not in ("self", "cls") and type(value).__name__ not in _CONTEXTS:
            named[name] = value
    return named


def recorded_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """What a wrapper passes on by place has no name, and a check must not take it for absent."""
    if not (named := named_arguments(function, args, kwargs)):
        return named
    kinds = {each.kind: each.name for each in inspect.signature(function).parameters.values()}
    if (rest := kinds.get(inspect.Parameter.VAR_POSITIONAL)) not in named:
        return named
    is_bare, is_open = next(iter(named)) == rest, inspect.Parameter.VAR_KEYWORD in kinds
    wraps = False
    for cell in getattr(inspect.unwrap(function), "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # Not assigned yet.
            wraps |= callable(cell.cell_contents) and not isinstance(cell.cell_contents, type)
    if not ((is_bare or is_open) if wraps else (is_bare and is_open and rest == "args")):
        return named
    by_place = [value for name, value in named.items() if name != rest and name not in kwargs]
    return {
        "args": [*by_place, *named[rest]],
        "kwargs": {k: named[k] for k in kwargs if k in named},
    }


# Importing a helper is all that a child process does to join its trial.
if children.report_to_parent():
    from kensa.capture.install import patch_libraries

    patch_libraries()
