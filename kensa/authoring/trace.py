"""The `kensa_trace` fixture: what the agent did during `case.run`."""

from kensa.authoring.holes import Aspect
from kensa.authoring.inquiry import Inquiry
from kensa.authoring.ledger import Ledger
from kensa.authoring.tools import Tools
from kensa.records.span import Span


class KensaTrace:
    """A total that missing evidence could change ends the trial as a `trace` error."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self.tools = Tools(inquiry)

    def __repr__(self) -> str:
        return "kensa_trace"

    @property
    def cost_usd(self) -> float:
        __tracebackhide__ = True
        return self._whole("cost", "cost_usd").known_cost_usd

    @property
    def llm_turns(self) -> int:
        __tracebackhide__ = True
        return len(self._whole("turns", "llm_turns").calls.turns)

    @property
    def input_tokens(self) -> int:
        """Cached tokens included."""
        __tracebackhide__ = True
        return self._whole("tokens", "input_tokens").usage.input_tokens

    @property
    def output_tokens(self) -> int:
        __tracebackhide__ = True
        return self._whole("tokens", "output_tokens").usage.output_tokens

    @property
    def known_cost_usd(self) -> float:
        """The cost of those calls that were seen and could be priced."""
        return self._inquiry.survey().ledger.known_cost_usd

    @property
    def duration_ms(self) -> float:
        """Wall time inside `case.run`, and in reading a stream that it returned."""
        spans = self._inquiry.survey().ledger.spans
        return sum((run.duration_ms(spans) for run in self._inquiry.recorder.runs), 0.0)

    @property
    def spans(self) -> list[Span]:
        return list(self._inquiry.survey().ledger.spans)

    @property
    def incomplete(self) -> bool:
        """True if the trace is known to have holes."""
        is_incomplete = next(self._inquiry.survey().holes(), None) is not None
        if not is_incomplete:
            self._inquiry.relied_on = self._inquiry.relied_on or "incomplete"
        return is_incomplete

    def _whole(self, aspect: Aspect, name: str) -> Ledger:
        __tracebackhide__ = True
        survey = self._inquiry.survey()
        self._inquiry.rely_on(survey, aspect, name)
        return survey.ledger
