"""A file that could not be collected stands in the result as a case of its own."""

from kensa.records.control import CollectedCase
from kensa.records.plan import PlannedCase
from kensa.records.trial import Trial


def collection_error(message: str, detail: str | None = None) -> Trial:
    return Trial(index=1, status="error", error_kind="collection", message=message, detail=detail)


def broken_file(file: str, outcome: Trial) -> CollectedCase:
    case = PlannedCase(id=file, test=file, file=file, is_eval=False, configured_trials=1)
    return CollectedCase(case=case, indices=[1], outcome=outcome)
