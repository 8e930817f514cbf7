"""What an eval imports."""

from kensa.evals.answers import answer_contains, answer_data, answer_excludes, answer_text
from kensa.evals.case import KensaCase, kensa_case
from kensa.evals.conversation import SimulatedUser
from kensa.evals.judge import JudgeResult, judge
from kensa.evals.load_cases import load_cases
from kensa.evals.load_evals import load_evals
from kensa.evals.mcp_agent import mcp_agent
from kensa.evals.messages import Conversation, KensaMessage
from kensa.evals.output_schema import schema_breach
from kensa.evals.scores import grade, score
from kensa.pytest_hooks.run_fixtures import run_fixture
from kensa.trial.containing import containing
from kensa.trial.mocking.tools import KensaTools
from kensa.trial.trace import KensaTrace
from kensa.workspace.folder import KensaWorkspace
from kensa.workspace.harness import coding_agent

__all__ = [
    "Conversation",
    "JudgeResult",
    "KensaCase",
    "KensaMessage",
    "KensaTools",
    "KensaTrace",
    "KensaWorkspace",
    "SimulatedUser",
    "answer_contains",
    "answer_data",
    "answer_excludes",
    "answer_text",
    "coding_agent",
    "containing",
    "grade",
    "judge",
    "kensa_case",
    "load_cases",
    "load_evals",
    "mcp_agent",
    "run_fixture",
    "schema_breach",
    "score",
]
