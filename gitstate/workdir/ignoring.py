"""Ignore files, read as git reads them, and what is left out by default."""

import hashlib
import re
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from gitstate.workdir.globs import to_regex
from gitstate.workdir.tracked import Tracked

GITIGNORE, OWN_IGNORE = b".gitignore", b".gitstateignore"

IGNORED, SECRET, DEPENDENCIES = "ignored", "secret", "dependencies"
USUAL, ASKED_FOR, TRACKED = "usual", "asked for", "tracked"
"""Why a path is taken: no rule is against it, `.gitstateignore` has a `!` line, or git has it."""

_SECRETS = b"""
.env
.env.*
*.env
.envrc
!.env.example
!.env.sample
!.env.template
*.pem
*.key
*.p12
*.pfx
*.jks
*.keystore
id_rsa
id_dsa
id_ecdsa
id_ecdsa_sk
id_ed25519
id_ed25519_sk
.netrc
.pypirc
.git-credentials
.ssh/
.aws/
.gnupg/
"""
_WILD = re.compile(rb"[*?[\\]")
_WITHOUT_TRAILING_SPACES = re.compile(rb"(?: *(?:\\.?|[^\\ ]))*+", re.DOTALL)


class _Globs:
    """Whether any of some globs matches. Most are a name or a suffix, and need no compiling."""

    def __init__(self, globs: list[bytes], *, are_paths: bool) -> None:
        self._exact = {glob for glob in globs if not _WILD.search(glob)}
        ends = {glob for glob in globs if glob[:1] == b"*" and not _WILD.search(glob, 1)}
        ends = set() if are_paths else ends
        self._suffixes = tuple(glob[1:] for glob in ends)
        wild = [to_regex(glob) for glob in globs if glob not in self._exact and glob not in ends]
        self._wild = re.compile(b"|".join(wild), re.DOTALL).fullmatch if wild else None

    def match(self, text: bytes) -> bool:
        return (
            text in self._exact
            or text.endswith(self._suffixes)
            or bool(self._wild and self._wild(text))
        )


class _Patterns:
    """One ignore file. It is parsed only if something in its folder has changed."""

    def __init__(self, content: bytes) -> None:
        lines = [line.removesuffix(b"\r") for line in content.split(b"\n")]
        self._lines = [line for line in lines if line and not line.startswith(b"#")]

    def verdict(self, path: bytes, name: bytes, is_folder: bool) -> bool | None:
        """Whether the last line that matches excludes it. None if none does."""
        for excludes, names, paths in self._for_folders if is_folder else self._for_files:
            if names.match(name) or paths.match(path):
                return excludes
        return None

    @cached_property
    def _for_files(self) -> list[tuple[bool, _Globs, _Globs]]:
        return self._runs(for_folders=False)

    @cached_property
    def _for_folders(self) -> list[tuple[bool, _Globs, _Globs]]:
        return self._runs(for_folders=True)

    def _runs(self, *, for_folders: bool) -> list[tuple[bool, _Globs, _Globs]]:
        """Each run of lines that all exclude or all include, the last one first."""
        trimmed = [_WITHOUT_TRAILING_SPACES.findall(line)[0] for line in reversed(self._lines)]
        lines = [line for line in trimmed if for_folders or not line.endswith(b"/")]
        runs = []
        for includes, run in groupby(lines, lambda line: line.startswith(b"!")):
            globs = [line[includes:].removesuffix(b"/") for line in run]
            names = _Globs([glob for glob in globs if b"/" not in glob], are_paths=False)
            paths = [glob.removeprefix(b"/") for glob in globs if b"/" in glob]
            runs.append((not includes, names, _Globs(paths, are_paths=True)))
        return runs


_patterns = lru_cache(maxsize=64)(_Patterns)
_Chain = tuple[tuple[int, _Patterns], ...]
"""Ignore files, deepest first, each with the length of its folder's path."""


class Rules(NamedTuple):
    """The ignore files that apply in one folder."""

    key: bytes
    """Equal keys give equal answers."""
    git: _Chain = ()
    own: _Chain = ()
    tracked: Tracked = Tracked()
    is_ignored: bool = False
    """Whether the folder is ignored, and was entered only for its tracked files."""

    @classmethod
    def at_root(cls, settings: object) -> "Rules":
        return cls(_digest(_SECRETS, repr(settings).encode()))

    def adding(self, folder: bytes, file: bytes, content: bytes) -> "Rules":
        """With one more ignore file. `folder` is empty, or ends in a slash."""
        added = ((len(folder), _patterns(content.removeprefix(b"\xef\xbb\xbf"))),)
        key = _digest(self.key, folder + file, content)
        if file == GITIGNORE:
            return self._replace(key=key, git=added + self.git)
        return self._replace(key=key, own=added + self.own)

    def tracking(self, tracked: Tracked) -> "Rules":
        return self._replace(key=_digest(self.key, tracked.key), tracked=tracked)

    def ignoring_the_rest(self) -> "Rules":
        return self._replace(key=_digest(self.key, b"ignored"), is_ignored=True)

    def judge(self, path: bytes, name: bytes, is_folder: bool) -> str:
        """Why it is taken, or why it is left out.

        Only `.gitstateignore` overrides a default: `!*` in a `.gitignore` must not let a key in.
        """
        if self.is_ignored and not self.tracked.holds(path):
            return IGNORED
        own = _verdict(self.own, path, name, is_folder)
        if own is not None:
            return IGNORED if own else ASKED_FOR
        is_ignored = self.is_ignored or _verdict(self.git, path, name, is_folder)
        if is_ignored and not self.tracked.holds(path):
            return IGNORED
        if is_folder and name == b"node_modules":
            return DEPENDENCIES
        if _patterns(_SECRETS).verdict(b"", name.lower(), is_folder):
            return SECRET
        return TRACKED if is_ignored else USUAL


def _verdict(chain: _Chain, path: bytes, name: bytes, is_folder: bool) -> bool | None:
    for start, patterns in chain:
        if (found := patterns.verdict(path[start:], name, is_folder)) is not None:
            return found
    return None


def _digest(*pieces: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(pieces), digest_size=12).digest()
