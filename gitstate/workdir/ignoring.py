"""Ignore files, read as git reads them, and what is left out by default."""

import hashlib
import re
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

GITIGNORE, OWN_IGNORE = b".gitignore", b".gitstateignore"

IGNORED, SECRET, DEPENDENCIES = "ignored", "secret", "dependencies"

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
        wild = [_regex(glob) for glob in globs if glob not in self._exact and glob not in ends]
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

    @classmethod
    def at_root(cls, settings: object) -> "Rules":
        return cls(_digest(_SECRETS, repr(settings).encode()))

    def adding(self, folder: bytes, file: bytes, content: bytes) -> "Rules":
        """With one more ignore file. `folder` is empty, or ends in a slash."""
        added = ((len(folder), _patterns(content.removeprefix(b"\xef\xbb\xbf"))),)
        key = _digest(self.key, folder + file, content)
        if file == GITIGNORE:
            return Rules(key, added + self.git, self.own)
        return Rules(key, self.git, added + self.own)

    def judge(self, path: bytes, name: bytes, is_folder: bool) -> str | bool:
        """Why it is left out, or else whether `.gitstateignore` asks for it by a `!` line.

        Only that overrides a default: `!*` in a `.gitignore` must not let a key in.
        """
        if (own := _verdict(self.own, path, name, is_folder)) is not None:
            return IGNORED if own else True
        if _verdict(self.git, path, name, is_folder):
            return IGNORED
        if is_folder and name == b"node_modules":
            return DEPENDENCIES
        return SECRET if _patterns(_SECRETS).verdict(b"", name.lower(), is_folder) else False


def _verdict(chain: _Chain, path: bytes, name: bytes, is_folder: bool) -> bool | None:
    for start, patterns in chain:
        if (found := patterns.verdict(path[start:], name, is_folder)) is not None:
            return found
    return None


def _regex(glob: bytes) -> bytes:
    from dulwich import wildmatch

    # Git matches nothing with a malformed glob, and takes any run of stars for two.
    if (len(glob) - len(glob.rstrip(b"\\"))) % 2:
        return b"(?!)"
    glob = re.sub(rb"(?<![^/])\*{2,}\\/", b"*/**/", glob)  # An escaped slash must be there.
    glob = re.sub(rb"(\\[^/])|\\(/)", rb"\1\2", glob)
    glob = re.sub(rb"(?<![^/])\*{3,}(?![^/])", b"**", glob)
    try:
        return b"(?:%s)" % wildmatch.translate(glob)
    except wildmatch.MalformedPattern:
        return b"(?!)"


def _digest(*pieces: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(pieces), digest_size=12).digest()
