"""Record what capture cannot see, and capture an application's spans outside an eval."""

from kensa.traces.capture.instrument import instrument
from kensa.traces.capture.recording import record_llm_call, record_span, record_tool_call

__all__ = ["instrument", "record_llm_call", "record_span", "record_tool_call"]
