"""Decides, by a `ReplayPolicy`, whether a request is served, refused or sent."""

import itertools
import threading
from collections.abc import Container, Sequence
from typing import Protocol

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.records.replay import Miss, ReplayPolicy
from kensa.records.span import Actor, Exchange
from kensa.replay.matcher import Found, Matcher, explained
from kensa.replay.pace import Delivery, Pace
from kensa.replay.recording import agent_replies, is_stored_by_provider, is_whole, read_recording
from kensa.replay.side_requests import SideReplies
from kensa.replay.varying import IDS_AND_TIMES, TIMES
from kensa.wire.failures import classify
from kensa.wire.side_requests import SideRoute

WATCH_THE_TOOL = (
    "\nIf this comes from an unchanged tool's result, --recorded-tools could not rebuild that "
    "from the text that the model was shown. Give the tool to kensa_tools.watch, and record again."
)


class Responder(Protocol):
    """Answers a trial's model requests in the provider's place."""

    @property
    def is_offline(self) -> bool:
        """Whether no model request may leave the trial by a route that passes `take` by."""

    def take(self, actor: Actor, path: str, request: str, host: str = "") -> Found | str | None:
        """The reply, or a message that fails the trial, or None to send the request."""

    def take_side(self, actor: Actor, side: SideRoute) -> Found | str | None:
        """The same, for a request that runs no model."""

    def delivery_of(self, exchange: Exchange) -> Delivery | None:
        """When a reply that `take` gave may be handed over. None is at once."""

    def first_miss(self) -> Miss | None:
        """Asked once the trial is over."""


class Replay:
    def __init__(
        self, policy: ReplayPolicy, recording: Sequence[Exchange] | None, ignored: Sequence[str]
    ) -> None:
        """`recording` is None if it could not be read."""
        self.is_offline = policy.is_offline
        self._policy = policy
        # Requests that were made side by side may differ in nothing but an id, and mean it.
        learns_ids = policy.is_own_attempt and not _has_parallel_calls(recording or ())
        ignored = [*ignored, *(IDS_AND_TIMES if learns_ids else TIMES * policy.is_own_attempt)]
        self.misled_by: str | None = None
        """A value that was taken for an outdated id or time, and turned out to be in use."""
        self.old_time: str | None = None
        """One that a served reply may have worked out from the time of its own attempt."""
        self._miss = Miss(code="no_recording") if recording is None else None
        self._lock = threading.RLock()
        self._live: set[Actor] = set()
        self._served: set[Actor] = set()
        self._is_past_kept = self._is_void = False
        whole = recording or ()
        recording = [each for each in whole if not each.is_side]
        side = [each for each in whole if each.is_side]
        # Only a replay repeats a provider's failure.
        usable = [each for each in side if not (policy.goes_live(each.actor) and _failed(each))]
        self._side = SideReplies(usable, ignored)
        withheld: Container[int] = ()
        self._left = len(recording)
        if policy.keep is not None:
            recording = [each for each in recording if each.actor != "judge"]
            self._live.add("judge")
            self._left = _end_of_kept(recording, policy.keep)
            withheld = range(self._left, len(recording))
        elif not policy.is_offline:
            # A stream that the agent left is cut short, and today's agent may read on.
            withheld = {n for n, each in enumerate(recording) if not is_whole(each, side)}
        self._recording = recording
        self._agent_requests = sum(each.actor == "agent" for each in recording)
        self.is_empty = not self._agent_requests
        served = [each for place, each in enumerate(recording) if place not in withheld]
        self._pace = Pace(whole if policy.is_offline else served, is_paced=policy.is_paced)
        self._matcher = Matcher(
            recording,
            ignored,
            withheld,
            needs_sure_values=policy.needs_fidelity,
            learns_ids=learns_ids,
        )

    @classmethod
    def load(cls, policy: ReplayPolicy, ignored: Sequence[str]) -> "Replay":
        """Raises UsageError for a damaged recording, unless the agent may go live without it."""
        try:
            return cls(policy, read_recording(policy), ignored)
        except UsageError:
            if policy.goes_live("agent"):
                return cls(policy, None, ignored)
            raise

    def take(self, actor: Actor, path: str, request: str, host: str = "") -> Found | str | None:
        policy = self._policy
        host = host if policy.goes_live("agent") else ""  # A replay needs no address.
        with self._lock:
            if policy.is_own_attempt and not self.misled_by:
                used, served = self._matcher.fresh.still_used(request), self._side.model_replies
                self.misled_by = next((x for x in used if all(x not in s for s in served)), None)
            if actor not in self._live and not self._is_void:
                if not isinstance(found := self._matcher.find(actor, path, request, host), Miss):
                    self._served.add(actor)
                    self._side.model_replies.append(found[0].response)
                    self._left -= 1
                    if policy.is_own_attempt and not self.old_time:
                        self.old_time = self._matcher.fresh.old_time_in(found[0])
                    return found
                is_withheld = found.code == "withheld"
                # Beside a kept call, a later one may go live, and then has a history of its own.
                self._is_past_kept |= policy.keep is not None and (is_withheld or not self._left)
                if not (self._is_past_kept or is_withheld):
                    self._diverge(found)
                    if not policy.goes_live(actor):
                        is_guessed = policy.answers_tools and found.code == "differs"
                        return explained(found, path) + WATCH_THE_TOOL * is_guessed
            if not policy.goes_live(actor):
                return None
            is_stored = bool(self._served - {"judge"}) and is_stored_by_provider(request)
            # The provider still has what this same trial said and was told.
            is_stored &= not policy.is_own_attempt
            has_stored = self._side.has_served_write and actor != "judge"
            return self._why_not_live(
                actor, is_stored or (has_stored and policy.goes_live("agent"))
            )

    def take_side(self, actor: Actor, side: SideRoute) -> Found | str | None:
        """A trial that may go live asks the provider, unless it stores or fetches as it did."""
        policy = self._policy
        with self._lock:
            is_stale = self._side.rests_on_recording(side)
            if policy.goes_live(actor):
                # An upload whose bytes were not seen may have changed.
                is_known = side.kind == "write" and not side.is_body_unread
                may_store = is_known and policy.keep is None
                if self._is_void or actor in self._live or not (is_stale or may_store):
                    return self._why_not_live(actor, is_stale)
            host = side.request.server if policy.goes_live("agent") else ""
            if not isinstance(found := self._side.find(actor, side, host), Miss):
                return found
            if side.kind != "probe":
                self._diverge(replace(found, request=self._matcher.asked[actor] + 1))
            if not policy.goes_live(actor):
                return explained(found, side.target)
            return self._why_not_live(actor, is_stale and side.kind != "probe")

    def delivery_of(self, exchange: Exchange) -> Delivery | None:
        return self._pace.delivery_of(exchange)

    def holds(self, path: str) -> bool:
        return any(each.path == path for each in self._recording)

    def was_over_socket(self, path: str) -> bool | None:
        """Whether requests to this path came by a WebSocket. None if the recording has none."""
        requests = [each.request for each in self._recording if each.path == path]
        return any('"response.create"' in each for each in requests) if requests else None

    def first_miss(self) -> Miss | None:
        asked = self._matcher.asked["agent"]
        if self._miss is None and self._policy.exact and asked < self._agent_requests:
            return Miss(code="unasked", request=asked + 1)
        return self._miss

    def _diverge(self, miss: Miss) -> None:
        self._miss = self._miss or miss
        self._pace.has_diverged = True
        # A lost attempt's other branches still get their replies.
        if self._policy.goes_live(miss.actor) and not self._policy.is_own_attempt:
            # The judge goes live alone, since it only looks on.
            changed = [miss.actor] if miss.actor == "judge" else self._policy.on_miss
            self._live.update(filter(self._policy.goes_live, changed))

    def _why_not_live(self, actor: Actor, rests_on_recording: bool) -> str | None:
        # The provider may have dropped what it stored, and never saw today's tool results.
        if self._is_void or rests_on_recording:
            self._is_void = True
            self._miss = Miss(code="stored_conversation", actor=actor)
            return "A conversation or file that the provider stores cannot go on from a recording."
        return None


def _has_parallel_calls(recording: Sequence[Exchange]) -> bool:
    periods = sorted(each.waited_ns for each in recording if each.waited_ns and not each.is_side)
    return any(later[0] < earlier[1] for earlier, later in itertools.pairwise(periods))


def _failed(exchange: Exchange) -> bool:
    return bool(exchange.status is None or exchange.broken_by or classify("", exchange.status).code)


def _end_of_kept(recording: Sequence[Exchange], keep: int) -> int:
    """The place after the agent's first replies, and after what a simulated user said to them."""
    end = agent_replies(recording)[keep - 1][0] + 1 if keep else 0
    while keep and end < len(recording) and recording[end].actor == "user":
        end += 1
    return end
