"""What a credential looks like, by the prefix and the length that its provider gives it.

There is no rule for entropy or for a variable's name alone: a transcript is full of ids and
signatures that those take for keys. Nothing is ever sent to a provider to be verified.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gitstate.redaction.spellings import plainest

PURGED = "text that was purged"
_PRIVATE_KEY, _URL_PASSWORD = "private key", "password in a URL"

# A password ends at the last `@` before the host. Digits and then a delimiter are a port.
_URL = (
    r"://(?P<user>[^\s/?#:\[\"<>]{0,256}):(?!\d{1,5}[/?#,;')\]])"
    r"(?P<key>[^\s\"@]{1,4096}(?:@[^\s\"@/?#,;']{0,64}){0,4})@(?!sha256:)[\w\[{$]"
)
_GITLAB = ("pat", "dt", "rt", "ft", "soat", "cbt", "imt", "ptt", "agent", "oas")


class Rule(NamedTuple):
    kind: str
    keywords: str
    """Every match contains one. Searching for these is much quicker than trying the pattern."""
    pattern: str
    is_word: bool = False
    """Whether a match counts only as a whole word, because the pattern is short."""


_RULES = (
    Rule("Anthropic key", "sk-ant-", r"sk-ant-[a-z]{2,8}\d\d-[\w-]{32,}|sk-ant-[\w-]{40,}"),
    Rule("OpenAI key", "T3BlbkFJ", r"sk-[\w-]{20,256}T3BlbkFJ[\w-]{20,}"),
    Rule("OpenAI key", "sk-", r"sk-(?:proj|svcacct|admin|or-v1)-[\w-]{32,}"),
    Rule("OpenAI key", "sk-", r"sk-[A-Za-z0-9]{48}", is_word=True),
    Rule("AWS key", "AKIA ASIA ABIA ACCA", r"A(?:KIA|SIA|BIA|CCA)[0-9A-Z]{16}", is_word=True),
    Rule(
        "AWS secret key",
        "ccess_key CCESS_KEY ccessKey",
        r"(?i)secret_?access_?key[\"']?\s*[=:]\s*[\"']?(?P<key>[A-Za-z0-9/+]{40})(?![\w/+])",
    ),
    Rule(
        "AWS secret key",
        "aws AWS Aws",
        r"(?i)aws.{0,20}?(?:key|pw|pass|token).{0,24}?[\"'](?P<key>[A-Za-z0-9/+]{40})[\"']",
    ),
    Rule("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", r"gh[pousr]_\w{36}"),
    Rule("GitHub token", "github_pat_", r"github_pat_\w{60,}"),
    Rule(
        "GitLab token",
        " ".join(f"gl{use}-" for use in _GITLAB) + " GR1348941",
        rf"(?:gl(?:{'|'.join(_GITLAB)})-|GR1348941)[\w-]{{20,}}",
    ),
    Rule("Google key", "AIza", r"AIza[\w-]{35}", is_word=True),
    Rule("Google client secret", "GOCSPX-", r"GOCSPX-[\w-]{28}"),
    Rule("Slack token", "xox", r"xox[abposr]-(?:\d+-)+[A-Za-z0-9]+"),
    Rule("Slack token", "hooks.slack", r"https://hooks\.slack\.com/services/T\w+/B\w+/\w+"),
    Rule("Hugging Face token", "hf_", r"hf_[A-Za-z]{34}", is_word=True),
    Rule("npm token", "npm_", r"npm_[A-Za-z0-9]{36}", is_word=True),
    # The token's first bytes name the site, in base64: PyPI or TestPyPI.
    Rule("PyPI token", "pypi-AgE", r"pypi-AgE(?:IcHlwaS5vcmc|NdGVzdC5weXBpLm9yZw)[\w-]{70,}"),
    Rule("Stripe key", "k_live_", r"[rs]k_live_[A-Za-z0-9]{24,}"),
    Rule("SendGrid key", "SG.", r"SG\.[\w-]{22}\.[\w-]{43}"),
    Rule("Azure key", "AccountKey=", r"AccountKey=[A-Za-z0-9+/=]{88}"),
    Rule(_PRIVATE_KEY, "PRIVATE", r"BEGIN (?:[A-Z0-9]+ ){0,2}PRIVATE KEY"),
    Rule(_PRIVATE_KEY, "PuTTY-User-Key-File-", r"PuTTY-User-Key-File-(?s:.{1,4096}?)Private-Lines"),
    Rule(_URL_PASSWORD, "://", _URL),
)
_KEYWORDS = {keyword: keyword.encode() for rule in _RULES for keyword in rule.keywords.split()}

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_KEY_BODY = re.compile(r"[^A-Za-z0-9+/][A-Za-z0-9+/]{40,}")
_MAYBE_URL_PASSWORD = re.compile(rb"://[^\s/:]{0,256}:[^\s@]{1,4096}@")
_PLACEHOLDER = re.compile(
    r"(?i)pass|secret|token|example|changeme|postgres|purged|xxx|redacted|\*\*\*|\.\.\."
    r"|\{[\w .\[\]'():-]*\}|<[\w -]+>|^\$(?-i:[A-Z_\d]+|[a-z_]+)(?:/|$)|\$\(|^%\w+%$|^%\(\w+\)s$"
)
_MIXED = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)"
_AROUND = 64
_BASE64 = re.compile(rf"{_MIXED}[\w+/-]{{{_AROUND}}}", re.ASCII)
_UNMISTAKABLE = ("sk-ant-", "sk-proj-", "sk-svcacct-", "github_pat_", "pypi-AgE", "xoxb-", "xoxp-")


def find(data: bytes, start: int = 0) -> Iterator[tuple[str, str]]:
    """The kind and the text of each credential. Before `start` there is known to be none."""
    fresh = data[start:]
    if b"\\u" in fresh or b"\\/" in fresh:  # No other escape can spell part of a keyword.
        fresh = plainest(fresh)
    keywords = {keyword for keyword, encoded in _KEYWORDS.items() if encoded in fresh}
    if "://" in keywords and not _MAYBE_URL_PASSWORD.search(fresh):
        keywords.remove("://")
    if not keywords:
        return
    text = _COLOURS.sub(" ", plainest(data).decode(errors="surrogateescape"))
    text = text.replace("\\'", "'")  # As Python and the shell escape a quote.
    for rule in _RULES:
        if not keywords.isdisjoint(rule.keywords.split()):
            for match in re.finditer(rule.pattern, text, re.ASCII):
                if secret := _confirmed(rule, match):
                    yield rule.kind, secret


def masked(kind: str, secret: str) -> str:
    """At most the start, which names the kind of key, and the last two characters."""
    if kind in (PURGED, _PRIVATE_KEY, _URL_PASSWORD):
        return "********"
    return f"{secret[: min(7, len(secret) // 5)]}********{secret[-2:]}"


def _confirmed(rule: Rule, match: re.Match[str]) -> str | None:
    text, (start, end) = match.string, match.span()
    if rule.kind == _PRIVATE_KEY:
        # Code that handles keys has the first line too.
        body = _KEY_BODY.search(text, end, end + 300)
        return body[0][1:41] if body else None
    if rule.kind == _URL_PASSWORD:
        return match["key"] if _is_password(match["user"], match["key"]) else None
    if "key" in match.re.groupindex:
        return match["key"]
    before, after = text[max(0, start - _AROUND) : start], text[end : end + _AROUND]
    if rule.is_word and (before[-1:].isalnum() or after[:1].isalnum()):
        return None
    # Megabytes of signatures and media spell any short prefix by chance.
    is_in_base64 = _BASE64.fullmatch(before) or _BASE64.fullmatch(after)
    is_unmistakable = match[0].startswith(_UNMISTAKABLE) or "T3BlbkFJ" in match[0]
    return None if is_in_base64 and not is_unmistakable else match[0]


def _is_password(user: str, text: str) -> bool:
    # With a slash it is more often a path, as in `ssh://git@host:team/repository.git@main`.
    is_path = "/" in text and ("@" in user or not re.match(_MIXED, text))
    return len(text) >= 8 and not is_path and not _PLACEHOLDER.search(text)
