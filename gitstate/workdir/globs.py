"""Git's globs as regular expressions. Before 1.2.22, dulwich's differ from git's."""

import re

_NOTHING = b"(?!)"
_CLASSES = {
    b"alnum": b"0-9A-Za-z",
    b"alpha": b"A-Za-z",
    b"blank": b" \t",
    b"cntrl": b"\0-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": b" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9A-Fa-f",
}

_CHARACTER = rb"\\.|[^\\]"
# In brackets: a named class, a character, or a range.
_MEMBER = rb"\[:([^]]*):\]|(%s)(?:-(?!\])(%s))?" % (_CHARACTER, _CHARACTER)
_TOKEN = rb"""(?sx)
      (?P<folders> (?<![^/]) \*{2,} (?:/\*{2,})* (?: / | \Z | (?=\\/) ) )
    | (?P<star> \*+ )
    | (?P<brackets> \[ (?P<negated>[!^]?+) (?P<members> (?>%s) (?:(?!\])(?:%s))*+ ) \] )
    | (?P<any> \? )
    | (?P<literal> \\. | [^[\\] )
    | (?P<malformed> . )
""" % (_MEMBER, _MEMBER)


def to_regex(glob: bytes) -> bytes:
    """To be compiled with DOTALL. As in git, a malformed glob matches nothing."""
    done, since_star = b"", None
    for token in re.finditer(_TOKEN, glob):
        kind = token.lastgroup
        if since_star is not None and kind in ("star", "folders"):
            # The first fit is as good as any, and to try them all could take for ever.
            done, since_star = done + b"(?>[^/]*?%s)" % since_star, None
        if kind == "star":
            since_star = b""
        elif since_star is None:
            done += _piece(token)
        else:
            since_star += _piece(token)
    return done if since_star is None else done + b"[^/]*" + since_star


def _piece(token: re.Match[bytes]) -> bytes:
    match token.lastgroup:
        case "folders":
            return b"(?:.*/)?" if token[0].endswith(b"/") else b".*"
        case "brackets":
            return _brackets(token["members"], is_negated=bool(token["negated"]))
        case "any":
            return b"[^/]"
        case "literal":
            return re.escape(token[0][-1:])
    return _NOTHING


def _brackets(members: bytes, *, is_negated: bool) -> bytes:
    ranges = b""
    for name, first, last in re.findall(_MEMBER, members, re.DOTALL):
        if first:  # A range that runs backwards still holds its first character.
            ranges += rb"\x%02x-\x%02x" % (first[-1], max(first[-1], (last or first)[-1]))
        elif name in _CLASSES:
            ranges += _CLASSES[name]
        else:
            return _NOTHING
    return b"(?!/)[%s%s]" % (b"^" * is_negated, ranges)
