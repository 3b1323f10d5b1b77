"""A remote's URL, parted from its password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from gitstate.errors import InvalidInputError

_SCHEMES = ("https", "http", "ssh", "git", "file")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:([^/]*)@)?([^/]*)(.*)")
_HOST_AND_PATH = re.compile(r"[^/\\]{2,}:")  # One letter is a drive on Windows.
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?<=://)[^/\s@]{20,}@")
_MIN_TOKEN_LENGTH = 20


@dataclass(frozen=True)
class Address:
    url: str
    """Safe to show and to store."""
    user: str = field(default="", repr=False)
    password: str | None = field(default=None, repr=False)
    is_folder: bool = False

    @property
    def site(self) -> str:
        return re.sub(r"(://)(?:[^/]*@)?([^/]*).*", r"\1\2", self.url)

    def without_secrets(self, text: str) -> str:
        """For what git and the server said. A setting of the user's may add credentials too."""
        text = _CREDENTIALS.sub("", text)
        for secret in (self.password, self.user if _may_be_token(self.user) else None):
            if secret:
                text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return text


def parse(url: str | os.PathLike[str]) -> Address:
    """No error repeats the URL: where it can't be read, neither can its password be found."""
    if isinstance(url, os.PathLike):
        url = os.path.abspath(os.path.expanduser(url))
    if not isinstance(url, str) or not url.strip():
        raise _refused("is empty, or is not text")
    if re.search(r"[\0-\x1f\x7f]", url) or url != url.strip():
        raise _refused("has a control character in it, or a space around it")
    if url.startswith("-") or re.match(r"[A-Za-z0-9+.-]*::", url):
        raise _refused("would be read by git as an option or as a program to run")
    if match := _URL.fullmatch(url):
        return _with_scheme(match[1].lower(), match[2] or "", match[3], match[4])
    if not _HOST_AND_PATH.match(url):
        if may_hold_password(url) and not os.path.exists(os.path.expanduser(url)):
            raise _refused("seems to hold a password, but does not start with https://")
        return Address(os.path.abspath(os.path.expanduser(url)), is_folder=True)
    if re.match(r"[^@\[]*:.*@", url):
        raise _refused("seems to hold a password, which SSH does not take")
    return Address(url.rstrip("/"))


def may_hold_password(text: str) -> bool:
    """As in a mistyped URL. A drive's colon on Windows does not count."""
    return bool(re.search(r".{2}:.*@", text))


def _with_scheme(scheme: str, credentials: str, host: str, path: str) -> Address:
    if scheme not in _SCHEMES:
        raise _refused("has a scheme that git would hand to another program")
    if scheme == "file":
        return Address(os.path.abspath(unquote(path)), is_folder=True)
    if not host or host.startswith("-") or credentials.startswith("-"):
        raise _refused("names no host")
    if re.search("[?#]", host + path) or ("@" in path and ":" in credentials + host):
        raise _refused("has a ?, # or @ out of place. In a password, percent-encode these and /")
    user, has_password, password = credentials.partition(":")
    if has_password and not scheme.startswith("http"):
        raise _refused("holds a password, which only HTTP takes")
    is_token = scheme.startswith("http") and _may_be_token(unquote(user))
    shown = f"{scheme}://{user + '@' if user and not is_token else ''}{host}{path.rstrip('/')}"
    if not (has_password or is_token):
        return Address(shown)
    if re.search(r"[\0\r\n]", unquote(credentials)):
        raise _refused("has a line break in its credentials")
    return Address(shown, unquote(user), unquote(password))


def _may_be_token(user: str) -> bool:
    """Some hosts take a token in the place of the user's name."""
    return len(user) >= _MIN_TOKEN_LENGTH and "@" not in user


def _refused(reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"The remote's URL {reason}. Give a folder, https://host/path, ssh://host/path or "
        "user@host:path."
    )
