"""Knows which addresses are a model's, and which are shared with other services or are harmless."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from kensa.process import addresses
from kensa.process.addresses import Endpoint
from kensa.process.supervisor import Rules
from kensa.traces.providers import PROVIDER_HOSTS
from kensa.wire.exchange import WireRequest
from kensa.wire.registry import commands_a_model, is_at_provider

_BASE_URL = re.compile(
    r"(?:(?:AZURE_)?OPENAI|ANTHROPIC(?:_BEDROCK|_VERTEX|_FOUNDRY)?|AZURE(?:_AI)?"
    r"|(?:GOOGLE_)?GEMINI|GOOGLE_VERTEX|MISTRAL|GROQ"
    r"|COHERE|DEEPSEEK|XAI|TOGETHER|FIREWORKS|CEREBRAS|OPENROUTER|OLLAMA|LITELLM(?:_PROXY)?|LLM)"
    r"_(?:BASE_URL|API_BASE)|AZURE_OPENAI_ENDPOINT|OLLAMA_HOST|AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?(\w+) *= *["']?(https://[^\s"'#$]+)""", re.MULTILINE
)
_WHOLE_URL = re.compile(r"https?://\S+")
_PROXY = re.compile(r"(?i:(?:https?|all|grpc)_proxy)")
_COLLECTOR = re.compile(r"OTEL_EXPORTER_OTLP_(?:\w+_)?ENDPOINT")
_PROVIDERS = tuple((host, 443) for host in PROVIDER_HOSTS)
_HARMLESS_PORTS = (53, 853, 4317, 4318)  # DNS, DNS over TLS, and OTLP over gRPC and HTTP.
# The C library asks these about names and users, and logs to them.
_SYSTEM_SOCKET = re.compile(
    r"(?:/var)?/run/(?:nscd|systemd|dbus|avahi-daemon|nslcd)/|/var/lib/sss/|/dev/log$"
)
# A model's own server answers these too.
_STATUS_PATH = re.compile(r"/(?:$|health|ready|live|ping|version|metrics|props|models)")


class ModelAddresses:
    def __init__(self) -> None:
        self.own: set[Endpoint] = set()
        """Kensa's servers in the trial's process, which read what is sent to them."""
        self._models: dict[Endpoint, set[str]] = {}
        self._others: dict[Endpoint, set[str]] = {}
        """In both, the first step of each path that was asked for there."""

    def saw_model(self, host: str, port: int, path: str) -> None:
        self._models.setdefault((host, port), set()).add(_first_step(path))

    def saw_other(self, request: WireRequest) -> None:
        if not (is_at_provider(request) or _STATUS_PATH.match(request.path or "/")):
            endpoint = (request.host, request.port)
            self._others.setdefault(endpoint, set()).add(_first_step(request.path))

    def saw_command(self, arguments: Sequence[str]) -> None:
        for host, port, path in _parsed(filter(_WHOLE_URL.fullmatch, arguments)):
            if commands_a_model(path, " ".join(arguments)):
                self.saw_model(host, port, path)

    def read_environment(self, environment: Mapping[str, str] | None = None) -> None:
        """This process's, or else a child's."""
        for host, port, path in base_urls(os.environ if environment is None else environment):
            self.saw_model(host, port, path)

    def model_at(self, host: str, port: int) -> str | None:
        """The model's name for this address, unless another service is there too."""
        public = _PROVIDERS if addresses.is_public(host) else ()
        found = addresses.find(host, port, (*self._models, *public))
        if found is None or addresses.find(host, port, self._shared()):
            return None
        return f"{found[0]}:{port}"

    def is_harmless(self, host: str, port: int) -> bool:
        """Looking up a name, logging and exporting telemetry hide no tool and no model."""
        if not port:
            return _SYSTEM_SOCKET.match(host) is not None
        if port in _HARMLESS_PORTS or addresses.find(host, port, tuple(self.own)):
            return True
        return bool(addresses.find(host, port, _collectors())) and not self.model_at(host, port)

    def rules(self, *, refuses_all: bool) -> Rules:
        """Those that keep a replay from its models."""
        spared = _collectors() if refuses_all else self._shared()
        return Rules(
            refused=tuple(self._models),
            refused_if_public=_PROVIDERS,
            refuses_all=refuses_all,
            spared=(*self.own, *spared),
            spared_ports=_HARMLESS_PORTS,
        )

    def _shared(self) -> list[Endpoint]:
        others = list(self._others.items())
        shared = [each for each, steps in others if steps - self._models.get(each, set())]
        return shared + [(host, port) for host, port, _ in _urls_in(_PROXY, os.environ)]


def base_urls(environment: Mapping[str, str]) -> Iterator[tuple[str, int, str]]:
    """The host, port and path in each variable that names a model's server."""
    return _urls_in(_BASE_URL, environment)


def dotenv_hosts(folder: str) -> list[str]:
    """The host and port of each model's server that the folder's `.env` names."""
    file = Path(folder, ".env")
    try:
        text = file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return []
    found = base_urls(dict(_ASSIGNMENT.findall(text)))
    return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port, _ in found]


def base_url_variables(environment: Mapping[str, str]) -> list[str]:
    return list(filter(_BASE_URL.fullmatch, environment))


def _collectors() -> list[Endpoint]:
    return [(host, port) for host, port, _ in _urls_in(_COLLECTOR, os.environ)]


def _first_step(path: str) -> str:
    return path.lstrip("/").partition("/")[0]


def _urls_in(
    variables: re.Pattern[str], environment: Mapping[str, str]
) -> Iterator[tuple[str, int, str]]:
    for name in filter(variables.fullmatch, list(environment)):
        if value := environment.get(name, "").strip():
            yield from _parsed([value], 11434 if name == "OLLAMA_HOST" else 80)


def _parsed(urls: Iterable[str], bare_port: int = 80) -> Iterator[tuple[str, int, str]]:
    for each in urls:
        try:
            url = urlsplit(each if "://" in each else f"//{each}")
            port = url.port or {"https": 443, "http": 80}.get(url.scheme, bare_port)
        except ValueError:
            continue
        yield url.hostname or "localhost", port, url.path
