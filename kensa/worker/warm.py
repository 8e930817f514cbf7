"""Does once, before forking, the library work that each trial would otherwise repeat.

Nothing here runs the user's code, makes a client or sends a request: it only imports, and passes
sample data through the SDKs' converters. Whatever fails is left to the trial, which is then slower.
"""

import contextlib
import importlib
import os
import pkgutil
import platform
import sys
from collections.abc import Iterable
from typing import Any

from kensa.traces.pricing import warm_prices
from kensa.worker.warm_samples import SAMPLES, Sample

_LIBRARIES = frozenset(
    {"openai", "anthropic", "httpx", "httpx2", "httpcore", "httpcore2", "h11", "anyio", "kensa"}
    | {"genai_prices", "jsonschema"}
)
# The anthropic SDK loads these through `opentelemetry.propagate`, which itself must wait for the
# trial: it reads the environment, and may import the user's propagators.
_PROPAGATORS = (
    "opentelemetry.baggage.propagation",
    "opentelemetry.propagators.composite",
    "opentelemetry.trace.propagation.tracecontext",
)
_FIRST_REQUEST_IMPORTS = ("httpcore2", "encodings.idna", "netrc")
_TLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")


class Warmth:
    def __init__(self) -> None:
        self._cold = list(SAMPLES)

    def anticipate(self) -> None:
        """Warm the usual API of each SDK that the evals imported."""
        if likely := [each for each in self._cold if each.usual and each.sdk in sys.modules]:
            client_exists = "httpcore2" in sys.modules
            self.learn([*_FIRST_REQUEST_IMPORTS, *(sample.resource for sample in likely)])
            if "anthropic" in sys.modules:
                self.learn(_PROPAGATORS)
            warm_prices()
            if not client_exists:
                _prepare_tls_context()

    def learn(self, imported: Iterable[str]) -> None:
        """Take over those of a trial's imports that are known to have no side effect."""
        for name in imported:
            package = name.partition(".")[0]
            if name not in sys.modules and (
                package in _LIBRARIES or package in sys.stdlib_module_names or name in _PROPAGATORS
            ):
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
                if name == "genai_prices":
                    warm_prices()
                elif name == "jsonschema":  # The judge ran, and it makes a client of its own.
                    _prepare_tls_context()
        for sample in [each for each in self._cold if each.resource in sys.modules]:
            self._cold.remove(sample)
            with contextlib.suppress(Exception):
                _convert(sample)


def _convert(sample: Sample) -> None:
    """The SDKs build each model's schema, and resolve each type hint, on first use."""
    platform.platform()  # For the SDKs' headers. Its first call starts a process.
    construct = pkgutil.resolve_name(f"{sample.sdk}._models:construct_type")
    reply = construct(type_=pkgutil.resolve_name(sample.reply_type), value=sample.reply)
    request = sample.next_request(reply)
    pkgutil.resolve_name(f"{sample.sdk}._utils._json:openapi_dumps")(request)
    if sample.request_type:
        transform = pkgutil.resolve_name(f"{sample.sdk}._utils:maybe_transform")
        transform(request, pkgutil.resolve_name(sample.request_type))
    options = pkgutil.resolve_name(f"{sample.sdk}._models:FinalRequestOptions")
    options.construct(method="post", url="").model_copy()


def _prepare_tls_context() -> None:
    """Loading certificates is most of a new client's cost. A trial gets its copy once only."""
    with contextlib.suppress(Exception):
        transport: Any = importlib.import_module("httpx2._transports.default")
        create = transport.create_ssl_context
        spare, environment = [create()], [os.environ.get(name) for name in _TLS_VARIABLES]

        def reuse_or_create(verify: Any = True, cert: Any = None, trust_env: bool = True) -> Any:
            unchanged = environment == [os.environ.get(name) for name in _TLS_VARIABLES]
            if verify is True and cert is None and trust_env and unchanged:
                with contextlib.suppress(IndexError):
                    return spare.pop()
            return create(verify=verify, cert=cert, trust_env=trust_env)

        transport.create_ssl_context = reuse_or_create
