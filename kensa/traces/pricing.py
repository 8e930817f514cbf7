"""What a model call cost. A price that is not known is never zero."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from kensa.records.settings import Price
from kensa.traces.calls import ModelCall, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_DATE = r"[-@](?:20\d\d-?\d\d-?\d\d)"
_SNAPSHOT = re.compile(f"{_DATE}$")
_VERSION = re.compile(
    rf"(?:{_DATE}|[-@](?:latest|preview|exp|default|v\d(?::\d)?|\d\d-\d\d(?:\d\d)?|\d{{3,4}})){{1,4}}$"
)
_FINE_TUNED = re.compile(r"^ft:|\.ft-")
# OTel's and Vercel's names for providers, where genai-prices has another.
_PROVIDERS = {"gcp": "google", "vertex_ai": "google", "amazon-bedrock": "aws", "x_ai": "x-ai"}


@dataclass(frozen=True, slots=True)
class Unpriced:
    reason: str


def cost_of(call: ModelCall, prices: Mapping[str, Price]) -> float | Unpriced:
    """What the user said it cost, else by their prices, else as traced, else at list price."""
    if call.reported_cost_usd is not None:
        return call.reported_cost_usd
    if call.usage and (price := _own_price(call, prices)):
        return _at_own_price(call.usage, price)
    if call.estimated_cost_usd is not None:
        return call.estimated_cost_usd
    if call.usage is None:
        return Unpriced(f"a call to {repr(call.model) if call.model else 'a model'} has no usage")
    if call.model is None:
        return Unpriced("a model call does not name its model")
    return _at_list_price(call, call.model, call.usage)


def warm_prices() -> None:
    """Load the price list, which takes most of a second, so that forked trials need not."""
    usage = Usage(input_tokens=2, output_tokens=1, cache_read_tokens=1)
    for model in ("gpt-4o-mini", "claude-haiku-4-5"):
        cost_of(ModelCall(span_ids=(), start_ns=0, end_ns=0, model=model, usage=usage), {})


def _own_price(call: ModelCall, prices: Mapping[str, Price]) -> Price | None:
    by_name = {name.lower(): price for name, price in prices.items()}
    for model in filter(None, (call.model, call.request_model)):
        for name in (model.lower(), model.lower().partition("/")[2]):
            if price := by_name.get(name) or by_name.get(_SNAPSHOT.sub("", name)):
                return price
    return None


def _at_own_price(usage: Usage, price: Price) -> float:
    uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    rated = [
        (uncached, price.input),
        (usage.cache_read_tokens, price.cache_read),
        (usage.cache_write_tokens, price.cache_write),
        (usage.output_tokens, price.output),
    ]
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in rated) / 1e6


def _at_list_price(call: ModelCall, model: str, usage: Usage) -> float | Unpriced:
    import genai_prices

    if listed := _listing(call.provider, model.lower()):
        provider, info = listed
        counts = genai_prices.Usage(**{name: n for name, n in asdict(usage).items() if n})
        when = datetime.fromtimestamp(call.start_ns / 1e9, UTC) if call.start_ns > 0 else None
        try:
            total = info.calc_price(counts, provider, genai_request_timestamp=when).total_price
        except ValueError as error:
            return Unpriced(f"the usage of a call to {model!r} does not add up ({error})")
        # The list has models with no rates, which it prices at 0.
        if total or not (usage.input_tokens or usage.output_tokens):
            return float(total)
    return Unpriced(f"{model!r} has no price")


@functools.lru_cache(maxsize=1024)
def _listing(provider: str | None, model: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, name in _spellings(provider, model):
        try:
            listed = get_snapshot().find_provider_model(name, None, provider_id, None)
        except LookupError:
            continue
        if not _has_made_up_suffix(name, listed[1]):
            return listed
    return None


def _spellings(provider: str | None, model: str) -> Iterator[tuple[str | None, str]]:
    family = provider and provider.lower().partition(".")[0]
    family = _PROVIDERS.get(family or "", family)
    for name in dict.fromkeys((model, _SNAPSHOT.sub("", model))):
        yield family, name
        prefix, slash, bare = name.partition("/")
        if slash:
            yield prefix, bare
        yield None, bare or name
        # The list finds these only by their provider.
        if name.startswith(("text-embedding-", "ft:")):
            yield "openai", name
        elif re.match(r"(?:\w+\.)?(?:anthropic|amazon|meta|mistral|cohere)\.", name):
            yield "aws", name


def _has_made_up_suffix(name: str, info: "ModelInfo") -> bool:
    """The list matches many names by their start alone, so `<model>-foo` would pass for <model>."""
    stem = _VERSION.sub("", name)
    if _FINE_TUNED.search(name) or stem == _VERSION.sub("", info.id.lower()):
        return False
    return info.is_match(stem[:-1]) and info.is_match(f"{stem}x")
