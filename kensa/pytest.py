"""What an eval imports."""

from kensa.authoring.case import KensaCase, KensaMessage, kensa_case
from kensa.authoring.case_files import load_cases
from kensa.authoring.trace import KensaTrace
from kensa.judging.judge import JudgeResult, judge
from kensa.judging.simulated_user import SimulatedUser
from kensa.judging.transcript import Conversation

__all__ = [
    "Conversation",
    "JudgeResult",
    "KensaCase",
    "KensaMessage",
    "KensaTrace",
    "SimulatedUser",
    "judge",
    "kensa_case",
    "load_cases",
]
