"""Changes a tool's result in each request that shows it to the model."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from kensa.capture.editing import Draft, EditRefused
from kensa.capture.history import History
from kensa.core.secrets import scrub
from kensa.core.text import clip
from kensa.records.trial import Fault
from kensa.wire.failures import describe
from kensa.wire.results import results_in

Rewrite = Callable[[str], str]


class Rewrites:
    def __init__(self, history: History) -> None:
        self._history = history
        self._functions: dict[str, list[Rewrite]] = {}
        self._idle: dict[tuple[str, int], str | None] = {}
        """Those that must change a result and have not, each with a text that it left as it was."""
        self._seen: set[str] = set()
        self._shown: dict[Hashable, str] = {}
        """For each call. The agent keeps the real result, and sends it again in every request."""
        self._lock = threading.RLock()

    def add(self, name: str, function: Rewrite, *, optional: bool) -> None:
        functions = self._functions.setdefault(name, [])
        if not optional:
            self._idle[name, len(functions)] = None
        functions.append(function)

    def __call__(self, draft: Draft) -> None:
        messages = list(draft.route.api.read_messages(draft.body))
        twins: Counter[Hashable] = Counter()
        answered = self._history.answered(messages)
        for (call_id, name), result in zip(answered, results_in(draft.body), strict=True):
            self._seen.add(name or "an unnamed tool")
            if name is None or name not in self._functions:
                continue
            # Some servers give every call one id, or none.
            call = (call_id, name, text := result.read())
            twins[call] += 1
            with self._lock:
                if (key := (call, twins[call])) not in self._shown:
                    self._shown[key] = self._rewritten(name, text)
            if self._shown[key] != text:
                result.write(self._shown[key])

    def _rewritten(self, name: str, text: str) -> str:
        for place, function in enumerate(self._functions[name]):
            given = text
            try:
                text = function(text)
            except Exception as error:
                message = f"The rewrite of {name} raised {describe(error)}"
                raise EditRefused("broken_rewrite", message) from error
            if not isinstance(text, str):
                raise EditRefused(
                    "broken_rewrite",
                    f"The rewrite of {name} must return text, not {text!r:.60}. Use json.dumps.",
                )
            if text != given:
                self._idle.pop((name, place), None)
            elif (name, place) in self._idle:
                self._idle[name, place] = given
        return text

    def idle(self) -> Iterator[Fault]:
        for (name, _), text in list(self._idle.items()):
            others = f"It was shown those of: {', '.join(sorted(self._seen))}. " * bool(self._seen)
            why = (
                f"never applied: no result of that tool was sent to a model. {others}Check the "
                "name. If the agent writes results into its prompt, as smolagents does, use "
                "mock(calls=) instead. If a child process calls the model, pass --gateway."
                if text is None
                else f"changed nothing. It was given: {clip(scrub(text), 300)!r}."
            )
            message = f"The rewrite of {name!r} {why} If it need not apply, pass optional=True."
            yield Fault(kind="test", code="unused_rewrite", message=message)
