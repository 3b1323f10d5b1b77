"""Which names a stored folder may hold. They are git's rules, and then this system's.

dulwich's validators pass NUL and refuse names that git takes, such as those that are not UTF-8.
"""

import re
import sys
import unicodedata

from gitstate.workdir.trees import LINK, to_text

MAX_DEPTH = 200
MAX_NAME_BYTES = 255

# A store is guarded as a `.git` is: the hooks of one that a restore planted would be run.
ALWAYS_LEFT_OUT = (b".git", b".gitstate")

# NTFS drops trailing dots, spaces and stream names, and has short names. HFS+ skips some letters.
_NTFS_ALIAS = rb"(?i)(?:^|\\)(?:%s)[. ]*(?:[:\\]|\Z)"
_REPOSITORY = re.compile(_NTFS_ALIAS % rb"\.git|git~1|\.gitstate|gitsta~1")
_MODULES = re.compile(_NTFS_ALIAS % rb"\.gitmodules|gitmod~[1-4]|gi7eba~[1-9]")
_INVISIBLE = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
_NOT_ON_WINDOWS = (
    r'(?i)[\0-\x1f\\:*?"<>|]|[. ]\Z|^(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[1-9¹²³])'
    r" *(?:\.|\Z)"
)


def fault(name: bytes, mode: bytes) -> str | None:
    """Why no entry may have this name, if that is so."""
    if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
        return "is not a plain name"
    visible = name if name.isascii() else _INVISIBLE.sub(b"", name)
    if _REPOSITORY.search(visible):
        return "would be taken for a repository or a store"
    if mode == LINK and _MODULES.search(visible):
        return "is a link where git allows none"
    return None if _suits_this_system(name) else "is not a name that this system allows"


def folded(path: str) -> str:
    """The same for two paths that a disk which ignores case takes for one."""
    return unicodedata.normalize("NFD", path).casefold()


def _suits_this_system(name: bytes) -> bool:
    if sys.platform not in ("win32", "darwin"):
        return len(name) <= MAX_NAME_BYTES
    text = to_text(name)
    is_utf8 = text.encode(errors="ignore") == name
    is_reserved = sys.platform == "win32" and re.search(_NOT_ON_WINDOWS, text)
    return is_utf8 and len(text) <= MAX_NAME_BYTES and not is_reserved
