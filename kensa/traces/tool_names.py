"""The names that a tool answers to, and whether the name in a check is one of them."""

import contextlib
import enum
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Name = str | re.Pattern[str]
"""As a check gives it: one name, a name with `*` in it, or a regular expression."""

_QUALIFIED = (
    re.compile(r"(?P<mcp>mcp__?)?(?P<server>[^\W_][\w.-]*?)__(?P<bare>[^\W_][\w.-]*)"),
    re.compile(r"(?P<mcp>mcp[.:/])?(?P<server>[\w.:/-]+)[.:/](?P<bare>[\w-]+)"),
    re.compile(r"(?P<mcp>mcp_)(?P<server>[^\W_][^_]*)_(?P<bare>[\w-]+)"),  # Gemini CLI's.
)
# No API takes a longer name, and the patterns above are not linear.
MAX_NAME_CHARS = 200
_VERSION = re.compile(r"_20\d\d_?\d\d_?\d\d$")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[^\W_A-Z]+")
# A hosted tool's calls go by the key, and a request offers it as one of the values.
_OFFERED_AS = {
    "bash_code_execution": ("code_execution",),
    "text_editor_code_execution": ("code_execution",),
    "str_replace_based_edit_tool": ("text_editor",),
    "str_replace_editor": ("text_editor",),
    "web_search": ("web_search_preview",),
    "computer": ("computer_use", "computer_use_preview"),
    "google_search": ("google_search_retrieval", "enterprise_web_search"),
    "google_search_web": ("google_search",),
    "google_search_image": ("google_search",),
    "retrieval": ("file_search",),
}
_HOSTED = (
    *("web_search", "web_fetch", "url_context", "google_search", "google_maps", "retrieval"),
    *("code_interpreter", "bash_code_execution", "shell", "image_generation", "tool_search"),
)


@dataclass(frozen=True, slots=True)
class ToolName:
    written: str
    bare: str
    server: str | None = None
    """Its MCP server, namespace or toolset."""
    is_mcp: bool = False
    alias: "ToolName | None" = None
    """A client may give an MCP tool a prefix, and its server another name."""

    def answers_to(self, name: Name) -> bool:
        if self.alias and self.alias.answers_to(name):
            return True
        if (pattern := pattern_of(name)) is not None:
            return any(map(pattern.search, self._spellings()))
        text = spelt(name)
        if text in self._spellings():
            return True
        # CrewAI offers the tool with the title "Lookup Order" as lookup_order.
        if " " in text and is_respelt(text, self.bare):
            return True
        if _VERSION.sub("", text) in (self.written, *_OFFERED_AS.get(self.written, ())):
            return True
        other = tool_name(text)
        if not (self.server and other.server):
            return False
        return (plain(other.server), other.bare) == (plain(self.server), self.bare)

    def belongs_to(self, name: Name) -> bool:
        """Whether that is the name of its server, under which all its tools were offered."""
        if self.alias and self.alias.belongs_to(name):
            return True
        if self.server is None or not isinstance(name, str):
            return False
        groups = [self.server, f"{self.server}_toolset"]
        groups += ["mcp", "mcp_toolset", f"mcp__{self.server}"] if self.is_mcp else []
        return _VERSION.sub("", name) in groups

    def _spellings(self) -> Iterator[str]:
        yield from (self.written, self.bare, *_OFFERED_AS.get(self.written, ()))
        if self.server:
            yield f"{self.server}.{self.bare}"
        if self.is_mcp and self.server:
            yield f"mcp__{self.server}__{self.bare}"


@functools.lru_cache(maxsize=4096)
def tool_name(written: str, namespace: str | None = None) -> ToolName:
    """`namespace` is what an API gives beside the name. An MCP server's begins with `mcp__`."""
    if namespace:
        server = namespace.removeprefix("mcp__").removesuffix("__")
        bare = written.removeprefix(f"{server}.")
        return ToolName(written, bare, server or None, namespace.startswith("mcp__"))
    for shape in _QUALIFIED if len(written) <= MAX_NAME_CHARS else ():
        if found := shape.fullmatch(written):
            return ToolName(written, found["bare"], found["server"], bool(found["mcp"]))
    return ToolName(written, written)


def may_be_hosted(name: Name) -> bool:
    """Whether it names a tool that a provider runs within one reply."""
    is_of_server = isinstance(name, str) and tool_name(name).is_mcp
    return is_of_server or any(tool_name(each).answers_to(name) for each in _HOSTED)


def near_patterns(name: Name) -> Iterator[Name]:
    """Those that a separator, a server or one typo sets apart. Short words are too alike."""
    if (pattern := pattern_of(name)) is None:
        return
    if isinstance(name, str):
        others = (re.sub(r"[^\w*]", "_", name.lower()), re.split(r"__|[.:/]", name)[-1])
        yield from (each for each in others if "*" in each and each.strip("*_"))
    text = pattern.pattern
    for word in re.finditer(r"(?<!\\)[A-Za-z]{4,}", text[:MAX_NAME_CHARS]):
        for at in range(*word.span()):
            letter, rest = text[at], text[at + 1 :]
            slips = [f"[a-z]{letter}{rest}"]
            slips += [f"{rest[0]}{letter}{rest[1:]}"] if at + 1 < word.end() else []
            slips += [f"[a-z]?{rest}"] if len(word[0]) > 5 else []
            slips += [f"{letter}[a-z]{rest}"] if rest.startswith("_") else []
            for slip in slips:
                with contextlib.suppress(re.error):
                    yield re.compile(text[:at] + slip, pattern.flags)


def mcp_tool(name: str, server: str | None) -> ToolName:
    return tool_name(name, f"mcp__{server or ''}")


def has_prefix(written: str, name: str) -> bool:
    """Whether it is that name behind a prefix. Clients spell a name's `.` or `-` as `_`."""
    return plain(written).endswith(f"_{plain(name)}")


def plain(name: str) -> str:
    return re.sub(r"\W", "_", name)


def mcp_namespace(server: object) -> str | None:
    return f"mcp__{server}" if server else None


@functools.lru_cache(maxsize=256)
def pattern_of(name: Name) -> re.Pattern[str] | None:
    if not isinstance(name, str):
        return name
    return re.compile(f"^{'.*'.join(map(re.escape, name.split('*')))}$") if "*" in name else None


def as_name(given: Any) -> Any:
    """An enum's member stands for its value, which `str` of it does not give."""
    return given.value if isinstance(given, enum.Enum) else given


def is_respelt(one: str, other: str) -> bool:
    """Whether the two differ at most by letter case and separators."""
    letters = {re.sub(r"[\W_]", "", each).lower() for each in (one, other)}
    return len(letters) == 1 and "" not in letters


def spelt(name: Name) -> str:
    return name if isinstance(name, str) else name.pattern


def snake_case(name: str) -> str:
    return "_".join(_WORD.findall(re.sub("['\"]", "", name))).lower()


def holds_words(outer: str, inner: str) -> bool:
    """As `issue_refund` and `issueRefund` hold `refund`, and `refunds` does not."""
    return bool(words := snake_case(inner)) and f"_{words}_" in f"_{snake_case(outer)}_"
