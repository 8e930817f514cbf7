"""Kensa's view of the application's own tracer provider, without importing OpenTelemetry."""

import contextlib
import sys
from contextvars import ContextVar
from typing import Any

mirroring: ContextVar[bool] = ContextVar("kensa_mirroring", default=False)
"""True while a recording helper starts its copy, which capture must not count again."""


def application_provider() -> Any:
    if trace := sys.modules.get("opentelemetry.trace"):
        with contextlib.suppress(Exception):  # The one that the environment names may not load.
            provider = trace.get_tracer_provider()
            if not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
                return provider
    return None


def unreadable_provider() -> str | None:
    """The name of a provider that is not built on the SDK, whose spans capture cannot see."""
    provider = application_provider()
    on_sdk = hasattr(provider, "add_span_processor") and "opentelemetry.sdk.trace" in sys.modules
    return None if provider is None or on_sdk else type(provider).__qualname__


class Mirror:
    """A recording helper's span in the application's own traces. It holds no content."""

    def __init__(self, provider: Any, name: str) -> None:
        self._trace = sys.modules["opentelemetry.trace"]
        self.span = self._trace.INVALID_SPAN
        token = mirroring.set(True)
        with contextlib.suppress(Exception):  # A helper never raises into the agent.
            self.span = provider.get_tracer("kensa").start_span(name)
        mirroring.reset(token)

    def current(self) -> Any:
        return self._trace.use_span(self.span)

    def end(self, attributes: dict[str, Any], error: BaseException | None) -> None:
        with contextlib.suppress(Exception):
            for key, value in attributes.items():
                if isinstance(value, str | int | float):
                    self.span.set_attribute(key, value)
            if error:
                self.span.set_status(self._trace.StatusCode.ERROR, type(error).__name__)
            self.span.end()
