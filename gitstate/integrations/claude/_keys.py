"""The SDK's session keys as agent names: `claude/PROJECT/SESSION`, then `/SUBPATH` if any."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from gitstate import InvalidInputError

# A project key starts with a dash, and a command line would take such a name for an option.
_PREFIX = "claude"


def project_name(project_key: object) -> str:
    return f"{_PREFIX}/{_escaped(project_key, 'project_key')}"


def session_name(key: Mapping[str, Any]) -> str:
    if not isinstance(key, Mapping):
        raise InvalidInputError(f"A key is a dict with project_key and session_id, not {key!r}.")
    session = _escaped(key.get("session_id"), "session_id")
    return f"{project_name(key.get('project_key'))}/{session}"


def transcript_name(key: Mapping[str, Any]) -> str:
    session, subpath = session_name(key), key.get("subpath")
    if subpath is None:
        return session
    if not isinstance(subpath, str) or not subpath:
        raise InvalidInputError(
            f"A key's subpath must be some text, not {subpath!r}. Leave it out to mean the main "
            "transcript."
        )
    return f"{session}/{subpath}"


def main_transcripts(project_key: object) -> re.Pattern[str]:
    """Matches the names of a project's sessions, and not of their subpaths."""
    return re.compile(f"{re.escape(project_name(project_key))}/[^/]*")


def session_id(session_name: str) -> str:
    return unquote(session_name.rpartition("/")[2])


def _escaped(part: object, field: str) -> str:
    if not isinstance(part, str):
        raise InvalidInputError(f"A key's {field} must be text, not {part!r}.")
    return part.replace("%", "%25").replace("/", "%2F")
