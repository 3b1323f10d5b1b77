"""Quoting for commands that are printed for a person to paste."""

import re
import shlex
import sys

IS_WINDOWS = sys.platform == "win32"

UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, line separators, marks that reorder text, and lone surrogates."""


def quote(word: str) -> str:
    """Quotes one word for this system's usual shell."""
    return quote_powershell(word) if IS_WINDOWS else quote_posix(word)


def join(*words: str) -> str:
    return " ".join(map(quote, words))


def quote_posix(word: str) -> str:
    if not UNPRINTABLE.search(word):
        return shlex.quote(word)
    # Python decodes a byte that is not UTF-8, as in a file's name, to one of \udc80 to \udcff.
    has_other_surrogates = re.search("[\ud800-\udc7f\udd00-\udfff]", word)
    data = word.encode(errors="surrogatepass" if has_other_surrogates else "surrogateescape")
    escaped = re.sub(rb"[^ -~]|[\\']", lambda found: b"\\x%02x" % found[0][0], data)
    return f"$'{escaped.decode()}'"


def quote_powershell(word: str) -> str:
    """Bare, PowerShell would drop `@2` as an unset variable, and split `-a.b` in two."""
    if re.fullmatch(r"[\w./][\w./:~-]*|--?[a-z-]*", word, re.ASCII):
        return word
    if UNPRINTABLE.search(word):
        special = f'{UNPRINTABLE.pattern}|[$`"\u201c-\u201e]'
        return '"' + re.sub(special, lambda found: f"$([char]{ord(found[0])})", word) + '"'
    if not re.search(r'[$`"\u201c-\u201e%!]|\\\\|\\$', word):
        return f'"{word}"'  # cmd.exe and Git Bash read this form the same way.
    # PowerShell takes curly quotes for straight ones.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
