"""Finds the recorded reply to a request, or says how the request differs from the recording."""

import base64
import functools
import itertools
import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from kensa.core.secrets import MASK, scrub
from kensa.records.replay import Difference, Miss
from kensa.records.span import Actor, Exchange
from kensa.replay.fresh_values import FreshValues
from kensa.replay.masked_values import changed_place
from kensa.replay.recording import masked_request
from kensa.replay.request_fields import (
    FieldReader,
    Fields,
    differing,
    same_once_masked,
    shown_difference,
    without_section_marks,
)
from kensa.replay.varying import curing_patterns
from kensa.traces.briefing import TEMPORARY_PATH, has_temporary_path
from kensa.traces.workspace_text import varying_in
from kensa.wire.framing import frames_of

_SHOWN_DIFFERENCES = 3
# Enough to find the nearest among parallel calls, without comparing a whole long recording.
_CANDIDATES = 20

Found = tuple[Exchange, bool]
"""A reply, and whether it is an error after which the same request was sent again."""


class Matcher:
    """Gives each recorded reply once. Requests may come in any order."""

    def __init__(
        self,
        recording: Sequence[Exchange],
        ignored: Sequence[str],
        withheld: Container[int] = (),
        *,
        needs_sure_values: bool = False,
        learns_ids: bool = False,
    ) -> None:
        """The requests at the places that are `withheld` match, and get no reply.

        With `needs_sure_values`, so does one whose reply may repeat a stale ignored value.
        If it `learns_ids`, any value that looks like an id or a time may differ.
        """
        self._recording = recording
        self._withheld = withheld
        self._needs_sure_values = needs_sure_values
        self._learns_ids = learns_ids
        self._ignored = [re.compile(pattern) for pattern in ignored]
        if any(has_temporary_path(each.request) for each in recording):
            self._ignored.insert(0, TEMPORARY_PATH)
        self._ignored[:0] = next(filter(None, (varying_in(each.request) for each in recording)), [])
        self._reader = FieldReader(self._ignored, self._is_in_a_reply)
        self.fresh = FreshValues(self._ignored)
        self._lock = threading.RLock()
        self.asked: Counter[Actor] = Counter()
        self._replies = [each.response or _binary_text(each) for each in recording]
        # Equal requests that were made side by side get their replies in the order of sending.
        sent_ns = [(each.waited_ns or (0,))[0] for each in recording]
        places = sorted(range(len(recording)), key=lambda n: (n in withheld, sent_ns[n]))
        self._unserved: dict[int, Fields | None] = dict.fromkeys(places)
        """By its place. A request is read into fields only if its text alone does not match."""
        self._by_text: defaultdict[tuple[Actor, str, str], list[int]] = defaultdict(list)
        for place in (each for each in places if each not in withheld):
            exchange = recording[place]
            self._by_text[exchange.actor, exchange.target, exchange.request].append(place)

    def find(self, actor: Actor, path: str, request: str, host: str = "") -> Found | Miss:
        """With a `host`, a reply that another host gave does not match."""
        with self._lock:
            self.asked[actor] += 1
            miss = functools.partial(Miss, actor=actor, request=self.asked[actor])
            masked = request if (actor, path, request) in self._by_text else masked_request(request)
            fields = None
            difference = None
            for place, fields in self._matches(actor, path, masked):  # noqa: B007
                if not (unlike := self._unlike(self._recording[place], request, host)):
                    break
                difference = difference or unlike
            else:
                fields = self._fields(actor, path, masked)
                sent = self._reader.ignoring(self.fresh.as_recorded(fields))
                if (nearest := self._but_for_ids(actor, sent)) is not None:
                    place = nearest
                elif difference:
                    return miss(code="differs", differences=[difference])
                else:
                    return self._nearest(miss(code="not_recorded"), sent)
            exchange = self._recording[place]
            del self._unserved[place]
            if place in self._withheld:
                return miss(code="withheld")
            # Whichever step masked it, and whenever, has left one more mask in it.
            if (exchange.response + exchange.response_base64).count(MASK) > exchange.literal_masks:
                return miss(code="masked")
            if fields and self._ignored:
                self.fresh.learn(self._fields(actor, exchange.target, exchange.request), fields)
            exchange, is_sure = self.fresh.put_into(exchange)
            if self._needs_sure_values and not is_sure:
                return miss(code="unsure_value")
            has_failed = (exchange.status or 0) >= 400
            return exchange, has_failed and any(self._matches(actor, path, masked))

    def _matches(self, actor: Actor, path: str, masked: str) -> Iterator[tuple[int, Fields | None]]:
        """The surest first, each with the request's fields if they had to be read."""
        same_text = self._by_text.get((actor, path, masked), ())
        yield from ((place, None) for place in same_text if place in self._unserved)
        fields = self._fields(actor, path, masked)
        key = self._reader.ignoring(fields)
        # It is nearly always one of the next, and reading the whole recording is dear.
        nearby = itertools.islice(self._waiting(actor), _CANDIDATES)
        yield from ((place, fields) for place, old in nearby if old == key)
        key_as_recorded = self._reader.ignoring(self.fresh.as_recorded(fields))
        for place, old in self._waiting(actor):
            if old == key or same_once_masked(old, key_as_recorded):
                yield place, fields

    def _but_for_ids(self, actor: Actor, sent: Fields) -> int | None:
        if not self._learns_ids or actor == "judge":
            return None
        for place, old in itertools.islice(self._waiting(actor), _CANDIDATES):
            if [name for name, _ in old] != [name for name, _ in sent]:
                continue
            found = [(curing_patterns([each]), *each[1:]) for each in differing(old, sent)]
            if all(patterns for patterns, _, _ in found):
                for patterns, before, after in found:
                    self.fresh.learn_by(list(map(re.compile, patterns)), before, after)
                return place
        return None

    def _waiting(self, actor: Actor) -> Iterator[tuple[int, Fields]]:
        for place, key in self._unserved.items():
            if (exchange := self._recording[place]).actor == actor:
                if key is None:
                    fields = self._fields(actor, exchange.target, exchange.request)
                    key = self._unserved[place] = self._reader.ignoring(fields)
                yield place, key

    def _unlike(self, recorded: Exchange, request: str, host: str) -> Difference | None:
        """What the stored text of a request cannot show."""
        if host and recorded.host and scrub(host) != scrub(recorded.host):
            return shown_difference("(host)", recorded.host, scrub(host))
        if place := changed_place(recorded.masked_digests, request, self._ignored):
            return Difference(place=place, recorded="a masked value", now="another value")
        return None

    def _nearest(self, miss: Miss, sent: Fields) -> Miss:
        waiting = itertools.islice(self._waiting(miss.actor), _CANDIDATES)
        if not (candidates := [differing(old, sent) for _, old in waiting]):
            return miss
        fewest = min(map(len, candidates))
        nearest = [(curing_patterns(each), each) for each in candidates if len(each) == fewest]
        patterns, found = max(nearest, key=lambda entry: bool(entry[0]))
        return replace(
            miss,
            code="differs",
            differences=[shown_difference(*each) for each in found[:_SHOWN_DIFFERENCES]],
            more_differences=len(found[_SHOWN_DIFFERENCES:]),
            patterns=patterns,
        )

    def _fields(self, actor: Actor, path: str, request: str) -> Fields:
        fields = self._reader.fields_of(path, request)
        return fields if actor == "agent" else without_section_marks(fields)

    def _is_in_a_reply(self, call_id: str) -> bool:
        quoted = json.dumps(call_id)
        return any(quoted in reply for reply in self._replies)


def _binary_text(exchange: Exchange) -> str:
    if MASK in exchange.response_base64 or exchange.is_side:
        return ""
    return json.dumps(frames_of(base64.b64decode(exchange.response_base64)).documents)


def explained(miss: Miss, path: str) -> str:
    if miss.code == "masked":
        return (
            f"The recorded reply to {miss.whose} from {path} held a secret, which was "
            "masked, so it is not what the model said. Run this case with `kensa eval`."
        )
    if miss.code == "too_long":
        return f"The reply to {path} was too long to record. Run this case with `kensa eval`."
    if miss.code == "unsure_value":
        return (
            f"Recorded reply {miss.request} to {miss.whose} repeats an ignored value, and today's "
            "cannot be put in its place: it is too short to be told from other text, stands for "
            "two values, or is in a binary stream. Have the tool return a fixed value."
        )
    if miss.code != "differs":
        return (
            f"A request to {path} by {miss.whose} is not in the recording, which has no more "
            "replies for it. Record again with `kensa eval`."
        )
    cure = (
        "If that part always varies, pass --ignore PATTERN or set replay_ignore in "
        "[tool.kensa]. If the change is meant, record again with `kensa eval`."
    )
    lines = [f"A request by {miss.whose} differs from the recording:", *miss.lines, cure]
    return "\n".join([*lines, miss.cure] if miss.patterns else lines)
