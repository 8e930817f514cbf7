"""Small spans and exports for the tests of the normaliser and of importing."""

import itertools
import json

from kensa.records.span import Span
from kensa.traces.calls import CAPTURED, RECORDED

_ids = itertools.count(1)
START_NS = 1_790_000_000 * 10**9


def span(name, start, end, attributes=None, *, parent=None, error=None):
    return Span(
        trace_id="t",
        span_id=f"{next(_ids):016x}",
        parent_id=parent and parent.span_id,
        name=name,
        start_ns=start,
        end_ns=end,
        attributes={key: value for key, value in (attributes or {}).items() if value is not None},
        error=error,
    )


def ask(name, id=None, **arguments):
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


def answer(id, response, **more):
    return {"type": "tool_call_response", "id": id, "response": response, **more}


def say(text):
    return {"type": "text", "content": text}


def model(start, end, *, name="chat", tokens=(10, 2), reply=(), prompt=None, id=None, **options):
    """`reply=None` records no output, and `tokens=None` no usage."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": options.pop("model", "gpt-4o-mini"),
        "gen_ai.response.id": id,
        "gen_ai.response.finish_reasons": options.pop("finish", None),
        "gen_ai.usage.input_tokens": tokens and tokens[0],
        "gen_ai.usage.output_tokens": tokens and tokens[1],
        "gen_ai.input.messages": prompt and json.dumps([{"role": "user", "parts": prompt}]),
    }
    if reply is not None:
        attributes["gen_ai.output.messages"] = json.dumps([{"role": "assistant", "parts": reply}])
    return span(name, start, end, attributes | options.pop("more", {}), **options)


def captured(start, end, *, more=None, **options):
    return model(start, end, name="captured", more={CAPTURED: True} | (more or {}), **options)


def stated(start, end, *, name="llm.call", more=None, **options):
    return model(start, end, name=name, reply=None, more={RECORDED: True} | (more or {}), **options)


def tool(name, start, end, *, id=None, arguments=None, result=None, more=None, **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": id,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(
        f"execute_tool {name}" if name else "run", start, end, attributes | (more or {}), **options
    )


def otlp_span(trace, number=1, text="Hello", **changes):
    """One turn of trace number `trace`, in which the user said `text`."""
    attributes = model(0, 0, prompt=[say(text)], reply=[say("Hi")]).attributes
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "name": "chat",
        "startTimeUnixNano": str(START_NS + (trace * 100 + number) * 10**9),
        "endTimeUnixNano": str(START_NS + (trace * 100 + number) * 10**9 + 5 * 10**8),
        "attributes": [
            {
                "key": key,
                "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)},
            }
            for key, value in attributes.items()
        ],
    } | changes


def otlp(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}
