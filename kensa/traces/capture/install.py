"""Puts capture in place. It starts no thread, opens no socket, and is inert with no sink."""

import functools
import os
import sys
from typing import Any

from kensa.traces.capture import audit, children, concurrency, http, missing_keys
from kensa.traces.capture.imports import when_imported


def install() -> None:
    """Prepare a process that runs trials. Safe to repeat, and to call before a fork."""
    patch_libraries()
    children.offer_spool()


@functools.cache
def patch_libraries() -> None:
    when_imported(
        {
            "threading": concurrency.patch_threads,
            "concurrent.futures.thread": concurrency.patch_thread_pools,
            "concurrent.futures.process": concurrency.patch_process_pools,
            "multiprocessing.process": concurrency.patch_multiprocessing,
            "subprocess": concurrency.patch_subprocess,
            "httpx": http.patch_clients,
            "httpx2": http.patch_clients,
            "openai": missing_keys.patch_openai,
            "anthropic": missing_keys.patch_anthropic,
            "opentelemetry.trace": _patch_otel_api,
            "opentelemetry.sdk.trace": _patch_otel_sdk,
        }
    )
    sys.addaudithook(audit.hear)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=children.report_to_parent)


def _patch_otel_api(module: Any) -> None:
    from kensa.traces.capture import otel

    otel.patch_no_op_tracer(module.NoOpTracer)


def _patch_otel_sdk(module: Any) -> None:
    from kensa.traces.capture import otel

    otel.patch_tracer(module.Tracer)
    otel.patch_span_end(module.Span)
