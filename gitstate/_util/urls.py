"""Telling a database's URL from a folder, and keeping its password out of sight."""

import re

from gitstate.errors import InvalidInputError

# Also what is nearly one, so that a password never becomes the name of a folder.
_DATABASE = re.compile(
    r"""[\s"']*(?:
        (?:jdbc:)?postgres(?:ql)?(?:\+\w+)?:[/\\]
        | [\w+]{2,}://[^/]*:[^/]*@
        | (?:\w+\s*=.*[\s;])?(?:password|dbname)\s*=
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# Like libpq, it takes all before the first `@` for the user, unless a `/` comes first.
_PARTS = re.compile(r"(postgres(?:ql)?://)(?:([^@/:]*)(:[^@/]*)?@)?([^?]*)(?:\?(.*))?", re.DOTALL)
_SECRET = re.compile("password|secret|_key")
_IN_TEXT = re.compile(r"(://[^\s/:@]*:)(?!\d+/)\S+(?=@)|([?&]\w*password=)[^\s&]+")


def is_database_url(text: str) -> bool:
    return _DATABASE.match(text) is not None


def split(url: str) -> tuple[str, list[tuple[str, str]]]:
    """The URL up to its `?`, and each parameter's name and text. No error repeats any of it."""
    from urllib.parse import unquote

    if not (parts := _PARTS.fullmatch(url)):
        raise InvalidInputError(
            "A database is given as postgresql://user@host/name. Give it as text, not as a Path, "
            "with no quotes in it and no driver such as +psycopg."
        )
    pairs = [
        (unquote(each.partition("=")[0]), each) for each in (parts[5] or "").split("&") if each
    ]
    is_cut = (
        "@" in parts[4]
        or re.search(r"\?.*=", "".join(parts.groups("")[1:3]))
        or any("@" in name for name, _ in pairs)
    )
    if is_cut or not all("=" in text for _, text in pairs):
        raise InvalidInputError(
            "The store's URL can't be read. If its password has one of @ / ? & %, write them as "
            "%40 %2F %3F %26 %25, or put the password in $PGPASSWORD."
        )
    return url[: parts.end(4)], pairs


def joined(start: str, parameters: list[str]) -> str:
    return f"{start}?{'&'.join(parameters)}" if parameters else start


def without_password(address: str) -> str:
    """A folder comes back as it is."""
    if not is_database_url(address):
        return address
    start, pairs = split(address)
    start = _PARTS.sub(lambda m: m[1] + (f"{m[2]}@" if m[2] else "") + m[4], start)
    return joined(start, [text for name, text in pairs if not _SECRET.search(name.lower())])


def masked(message: str) -> str:
    """For a message that may repeat a URL which was given in the wrong place."""
    return _IN_TEXT.sub(r"\1\2***", message)


def require_folder(address: str, subject: str, advice: str = "Give one with --dir.") -> None:
    """`subject` is the start of a sentence that says what needs a folder."""
    if is_database_url(address):
        raise InvalidInputError(
            f"{subject} needs a store in a folder, which {address} is not. {advice}"
        )
