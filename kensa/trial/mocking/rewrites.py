"""Changes a tool's result in each request that shows it to the model."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from kensa.capture.editing import Draft, EditRefused
from kensa.capture.history import History
from kensa.wire.failures import describe
from kensa.wire.results import results_in

Rewrite = Callable[[str], str]


class Rewrites:
    def __init__(self, history: History) -> None:
        self._history = history
        self._functions: dict[str, list[Rewrite]] = {}
        self._applied: set[str] = set()
        self._seen: set[str] = set()
        self._shown: dict[Hashable, str] = {}
        """For each call. The agent keeps the real result, and sends it again in every request."""
        self._lock = threading.RLock()

    def add(self, name: str, function: Rewrite) -> None:
        self._functions.setdefault(name, []).append(function)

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
        self._applied.add(name)
        for function in self._functions[name]:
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
        return text

    def warnings(self) -> Iterator[str]:
        for name in sorted(self._functions.keys() - self._applied):
            others = f"It was shown those of: {', '.join(sorted(self._seen))}. " * bool(self._seen)
            yield (
                f"The rewrite of {name!r} never applied: no result of that tool was sent to a "
                f"model. {others}Check the name. If a child process calls the model, pass "
                "--gateway."
            )
