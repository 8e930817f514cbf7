"""Refuses the model requests that a replay or an audit meets outside any trial."""

from kensa.capture.install import install
from kensa.capture.sink import Owner, Sink, Sinks
from kensa.records.span import Actor


class Offline(Sink):
    replaying = True
    refusal: str | None = None
    """The last one, which the error that it led to may not repeat."""

    def enforce(self) -> None:
        install()  # Until then, a spawned trial takes itself for a child of an agent.
        Sinks.outside_trials = self

    def owner(self) -> Owner:
        return "test"  # Whose work makes no spans.

    def recorded_reply(self, actor: Actor, path: str, request: str) -> str:
        return self.refuse(f"A model request went to {path}")

    def refuse(self, what: str) -> str:
        self.refusal = (
            f"{what} at import or from a run fixture, where none is recorded, and a replay or an "
            "audit sends none. Make it in an ordinary fixture, and run `kensa eval` again."
        )
        return self.refusal
