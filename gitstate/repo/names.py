"""Any text as one path component that is safe as a tag and as a folder, on every system."""

import hashlib
import re

MAX_NAME_LENGTH = 80
_PLAIN = re.compile(r"[a-z0-9_](?:[a-z0-9_-]|\.(?=[a-z0-9]))*")
_RESERVED = re.compile(
    r"main|(?:\w+_)?head"  # git would take the tag for the branch, or for one of its own refs
    r"|[0-9a-f]{7,}"  # or for a commit id
    r"|.*\.lock"  # git's own suffix
    r"|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?"  # devices on Windows
)
_UNESCAPED = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789_-")


def escape(name: str) -> str:
    """A plain name as it is; else percent-encoded; if that is too long, a hint and a hash."""
    if len(name) <= MAX_NAME_LENGTH and _PLAIN.fullmatch(name) and not _RESERVED.fullmatch(name):
        return name
    data = name.encode(errors="surrogatepass")
    if len(data) <= MAX_NAME_LENGTH:
        escaped = "".join(chr(byte) if byte in _UNESCAPED else f"%{byte:02x}" for byte in data)
        if escaped == name or escaped.startswith("-"):
            escaped = f"%{data[0]:02x}{escaped[1:]}"
        if len(escaped) <= MAX_NAME_LENGTH:
            return escaped
    hint = "-".join(re.findall(r"[a-z0-9]+", name[:200].lower()))[:40]
    return f"{hint}+{hashlib.sha256(data).hexdigest()[:32]}"


def unescape(component: str) -> str | None:
    """The name that `escape` turns into this, or None if it was hashed or there is none."""
    try:
        data = re.sub(
            rb"%([0-9a-f]{2})", lambda m: bytes([int(m[1], 16)]), component.encode("ascii")
        )
        name = data.decode(errors="surrogatepass")
    except UnicodeError:
        return None
    return name if name and escape(name) == component else None
