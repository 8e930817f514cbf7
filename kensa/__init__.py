"""Kensa, an eval runner for AI agents. PYTEST_DONT_REWRITE"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kensa.tracing import instrument, record_llm_call, record_span, record_tool_call
else:

    def __getattr__(name):
        # Late, so that the command line and the plugin start without capture.
        if name not in __all__:
            raise AttributeError(f"module 'kensa' has no attribute {name!r}")
        from kensa import tracing

        return getattr(tracing, name)


__all__ = ["instrument", "record_llm_call", "record_span", "record_tool_call"]
