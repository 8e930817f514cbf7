"""Why an agent that made no call might not be absent, or not be the one that a check means."""

from kensa.traces.approvals import tools_marked
from kensa.traces.tool_names import holds_words, is_respelt, snake_case
from kensa.trial.known_tools import DECLARE, KnownTools
from kensa.trial.near_misses import nearest


def agent_slip(name: str, known: KnownTools) -> str | None:
    """Why calls that go by another name may be those of the agent that was meant."""
    calls = known.calls
    for other in () if _is_declared(name, known) else calls.agents:
        is_part = holds_words(other, name) or holds_words(name, other)
        is_typo = nearest(snake_case(name) or name, [snake_case(other)], 0.9)
        if is_part or is_typo or is_respelt(name, other):
            return f"Did you mean {other!r}? Correct the name or, if it is another's, {DECLARE}."
    around = {each for agents in calls.span_agents.values() for each in agents}
    if name in around | tools_marked("node", known.sink.log.spans("agent")):
        return "It ran, but any calls within it go by another name. Write that name."
    for call in calls.tools:
        if call.has_run and not call.mocked and _stands_for(call.name, name):
            return f"The tool {call.name} ran. Check that tool, or the agent that it leads to."
    return None


def agent_doubt(name: str, known: KnownTools) -> str | None:
    """Why it proves nothing that no agent of that name did a thing."""
    is_offered = any(_stands_for(tool, name) for tool in known.calls.offered_tools)
    if is_offered or _is_declared(name, known) or known.sources.uses_of(name).is_spelt_out:
        return None
    return (
        "No hand-off and no text in the project's source has that name. "
        f"Correct it or, if it is right, {DECLARE}."
    )


def _is_declared(name: str, known: KnownTools) -> bool:
    return name in known.sources.settings.known_tools or known.sources.uses_of(name).is_agent


def _stands_for(tool: str, agent: str) -> bool:
    return is_respelt(tool.removeprefix("transfer_to_"), agent)
