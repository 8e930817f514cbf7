"""What a run ran: which code, which models, which prompts and tools."""

from kensa.records.base import Record


class Provenance(Record, frozen=True, kw_only=True):
    """Whatever is unknown is None or empty, as the git fields are outside a repository."""

    label: str | None = None
    commit: str | None = None
    branch: str | None = None
    dirty: bool | None = None
    """A tracked file differed from the commit, or Python source was untracked."""
    models: list[str] = []
    judge_models: list[str] = []
    prompts_digest: str | None = None
    """Of all the system prompts together. Each trial has those of its own."""
    tool_digests: dict[str, list[str]] = {}
    """By the tool's name, one for each way in which it was described to a model."""


class Scope(Record, frozen=True, kw_only=True):
    """Which of a project's evals a run was asked for."""

    paths: list[str] = []
    filtered: bool = False
    """-k, --tag, --case, --failed or one of pytest's own options left some out."""
    skipped_files: list[str] = []
    """Those that skipped themselves at import, so that --tag could not tell what they hold."""

    def covers(self, test: str) -> bool:
        """Whether the run would hold this test, if it still existed."""
        within = (test.startswith((f"{path}/", f"{path}::")) or path == "." for path in self.paths)
        is_hidden = test.partition("::")[0] in self.skipped_files
        return is_hidden or (not self.filtered and (not self.paths or any(within)))
