"""The messages of the Model Context Protocol that concern tools, on no transport.

An *outcome* is a JSON-RPC response without its id: `{"result": ...}` or `{"error": ...}`.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kensa.core.jsonable import jsonable
from kensa.traces.dialects.values import as_dict, as_list, parsed
from kensa.traces.tool_names import ToolName, mcp_tool
from kensa.wire.shapes import Json, objects

CALL, LIST = "tools/call", "tools/list"
METHODS = (CALL, LIST, "initialize", "server/discover")

_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_BLOCKS = ("text", "image", "audio", "resource", "resource_link")
_EMPTY = {"string": "", "array": [], "integer": 0, "number": 0, "boolean": False}
_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}
_FLAGS |= {"t": True, "y": True, "f": False, "n": False}
# Not `additionalProperties`: many servers that list it drop a surplus argument in silence.
_ENFORCED = (
    *("$ref", "allOf", "anyOf", "properties", "required", "items", "prefixItems", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
    *("exclusiveMinimum", "exclusiveMaximum"),
)


@dataclass(eq=False)
class McpServer:
    """What is known of one, from the messages that have passed."""

    name: str | None = None
    """Unless one is given, the name that it gives itself."""
    tools: dict[str, Json] = field(default_factory=dict)
    """Each definition that it has listed. Replaced and never changed, so any thread may read it."""
    is_open: bool = True
    is_hosted: bool = False
    """True if a model's provider calls it, so its calls never pass through Kensa."""
    to_be_continued: dict[tuple[str, str | None], str] = field(default_factory=dict)
    """The span of each call that the client will send again, with an answer or a credential."""

    @property
    def tool_names(self) -> dict[ToolName, Json]:
        return {mcp_tool(name, self.name): tool for name, tool in self.tools.items()}


def messages_in(data: bytes) -> list[Json]:
    """One JSON-RPC message, or a batch. There are none in anything else."""
    if b'"jsonrpc"' in data:
        with contextlib.suppress(ValueError, RecursionError):
            document = json.loads(data)
            return list(objects(document if isinstance(document, list) else [document]))
    return []


def server_name(result: Json) -> str | None:
    """From a handshake or, since the revision of 2026, from any result."""
    info = result.get("serverInfo") or as_dict(result.get("_meta")).get(_SERVER_INFO)
    name = as_dict(info).get("name")
    return name if isinstance(name, str) and name else None


def tools_listed(tools: Any) -> dict[str, Json]:
    return {each["name"]: each for each in objects(tools) if isinstance(each.get("name"), str)}


def failure_of(outcome: Json) -> str | None:
    if error := as_dict(outcome.get("error")):
        return f"MCP error {error.get('code')}: {error.get('message')}"
    result = as_dict(outcome.get("result"))
    return (text_of(result) or "The tool reported an error.") if result.get("isError") else None


def text_of(result: Json) -> str:
    """For a model. A block that is no text is named, and its data left out."""
    texts = [
        block.get("text") or as_dict(block.get("resource")).get("text") or _described(block)
        for block in objects(result.get("content"))
    ]
    if not texts and result.get("structuredContent") is not None:
        return json.dumps(result["structuredContent"], ensure_ascii=False)
    return "\n".join(map(str, texts))


def _described(block: Json) -> str:
    what = block.get("uri") or block.get("mimeType") or as_dict(block.get("resource")).get("uri")
    return "" if block.get("type") == "text" else f"[{block.get('type')}: {what}]"


def value_of(result: Json) -> Any:
    """What the tool returned, out of the protocol's wrapping."""
    if (structured := result.get("structuredContent")) is not None and not result.get("isError"):
        is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        return structured["result"] if is_wrapped else structured
    values = [
        block.get("text") if block.get("type") == "text" else block
        for block in objects(result.get("content"))
    ]
    return values[0] if len(values) == 1 else values or None


def error_result(text: str) -> Json:
    return _result(text) | {"isError": True}


def result_for(value: Any, tool: Json | None) -> Json | None:
    """What a server would send if its `tool` returned this. None if the client would refuse it."""
    if hasattr(value, "model_dump") and type(value).__name__ == "CallToolResult":
        value = value.model_dump(by_alias=True, mode="json", exclude_none=True)
    value = jsonable(value)
    blocks = value.get("content") if isinstance(value, dict) else None
    if (
        isinstance(blocks, list)
        and blocks
        and all(as_dict(b).get("type") in _BLOCKS for b in blocks)
    ):
        result: Json = _result("") | value
        if result.get("isError") or "structuredContent" in result:
            return result
        value = value_of(result)
    else:
        is_text = value is None or isinstance(value, str)
        result = _result(value or "" if is_text else json.dumps(value, ensure_ascii=False))
    if tool is None:  # The client may list the tools afterwards, and find a schema.
        structured = value if isinstance(value, dict) else {"result": value}
        return result | {"structuredContent": structured}
    if not (schema := as_dict(tool.get("outputSchema"))):
        return result
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # With an empty registry, a server's `$ref` is never fetched.
    validator = Draft202012Validator(schema, registry=Registry())
    for structured in _structures(value, text_of(result), schema):
        with contextlib.suppress(Exception):  # The schema itself is broken.
            if validator.is_valid(structured):
                return result | {"structuredContent": structured}
    return None


def _result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "resultType": "complete"}


def _structures(value: Any, text: str, schema: Json) -> Iterator[Any]:
    """The Python SDK wraps whatever is no object in `{"result": ...}`."""
    if value is None:
        yield _emptiest(schema)
    yield from (value, parsed(value))
    yield from ({"result": each} for each in (value, parsed(value), text, [value]))


def _emptiest(schema: Json) -> Any:
    if schema.get("type") != "object":
        return _EMPTY.get(str(schema.get("type")))
    fields = as_dict(schema.get("properties"))
    return {name: _emptiest(as_dict(fields.get(name))) for name in as_list(schema.get("required"))}


def converted(arguments: Json, tool: Json | None) -> Json:
    """As a lenient server reads them: text, where the schema wants something else, is parsed."""
    fields = as_dict(as_dict((tool or {}).get("inputSchema")).get("properties"))
    return {name: _converted(value, as_dict(fields.get(name))) for name, value in arguments.items()}


def _converted(value: Any, schema: Json) -> Any:
    choices = (schema, *objects(schema.get("anyOf")))
    types = [kind for each in choices for kind in as_list(each.get("type"))]
    if not isinstance(value, str) or not types or "string" in types:
        return value
    return spelt_value(value, is_flag="boolean" in types)


def spelt_value(text: str, *, is_flag: bool) -> Any:
    """What a server would convert this to, where it wants no text."""
    if is_flag:
        return _FLAGS.get(text.strip().lower(), text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def refusal(arguments: Json, tool: Json | None) -> str | None:
    """Why even a lenient server would refuse these arguments, if its input schema shows that."""
    if not (schema := as_dict((tool or {}).get("inputSchema"))):
        return None
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    stock = Draft202012Validator.VALIDATORS

    def lenient(keyword: str) -> Any:
        def check(validator: Any, wanted: Any, value: Any, field: Json) -> list[Any]:
            readings = _readings(value, field)
            errors = [list(stock[keyword](validator, wanted, each, field)) for each in readings]
            return errors[0] if all(errors) else []

        return check

    keywords = {name: stock[name] for name in _ENFORCED} | {"oneOf": stock["anyOf"]}
    keywords |= {name: lenient(name) for name in ("type", "enum", "const")}
    kind = validators.create(Draft202012Validator.META_SCHEMA, keywords)
    with contextlib.suppress(Exception):  # The schema itself is broken.
        for error in kind(schema, registry=Registry()).iter_errors(arguments):
            return ": ".join(filter(None, [".".join(map(str, error.path)), error.message]))
    return None


def _readings(value: Any, field: Json) -> Iterator[Any]:
    """The value, and all that a server may convert it to."""
    yield value
    if isinstance(value, str):
        yield from (spelt_value(value, is_flag=is_flag) for is_flag in (True, False))
        with contextlib.suppress(ValueError):
            yield float(value)
    elif isinstance(value, int | float):
        if value in (0, 1):
            yield from (bool(value), int(value))
        if "format" in field:  # A date may be given in seconds.
            yield str(value)


def hosted_servers(request: Json) -> Iterator[tuple[str, list[Any] | None]]:
    """Those that a model's provider calls itself, each with its allowed tools if they are named."""
    tools = list(objects(request.get("tools")))
    hosted = [each for each in tools if each.get("type") in ("mcp", "mcp_server")]
    hosted += objects(request.get("mcp_servers"))
    hosted += (each for tool in tools for each in objects(tool.get("mcpServers")))
    for server in hosted:
        allowed = (as_dict(server.get("tool_configuration")) or server).get("allowed_tools")
        allowed = allowed.get("tool_names") if isinstance(allowed, dict) else allowed
        is_named = isinstance(allowed, list) and all(isinstance(each, str) for each in allowed)
        yield str(server.get("server_label") or server.get("name")), allowed if is_named else None
