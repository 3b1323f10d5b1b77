"""What a credential looks like: the patterns of detect-secrets, and those that it lacks.

Only its patterns are used, so nothing is ever sent to a provider to be verified. Its entropy and
keyword rules are left out: a transcript is full of ids and signatures that they take for keys.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import NamedTuple

PURGED = "text that was purged"
_PRIVATE_KEY, _URL_PASSWORD = "private key", "password in a URL"


class Rule(NamedTuple):
    kind: str
    keywords: tuple[bytes, ...]
    """Every match contains one. Searching for these is much quicker than trying the pattern."""
    pattern: str = ""
    plugin: str = ""
    is_word: bool = False
    """Whether a match counts only as a whole word, because the pattern is short."""


_RULES = (
    Rule("Anthropic key", (b"sk-ant-",), r"sk-ant-[a-z]{2,8}\d\d-[\w-]{32,}|sk-ant-[\w-]{40,}"),
    Rule("OpenAI key", (b"T3BlbkFJ",), plugin="openai.OpenAIDetector"),
    Rule("OpenAI key", (b"sk-",), r"sk-(?:proj|svcacct|admin|or-v1)-[\w-]{32,}"),
    Rule("OpenAI key", (b"sk-",), r"sk-[A-Za-z0-9]{48}", is_word=True),
    Rule("AWS key", (b"AKIA", b"ASIA"), plugin="aws.AWSKeyDetector", is_word=True),
    Rule(
        "AWS secret key",
        (b"ccess_key", b"CCESS_KEY", b"ccessKey"),
        r"(?i)secret_?access_?key[\"']?\s*[=:]\s*[\"']?(?P<key>[A-Za-z0-9/+]{40})(?![\w/+])",
    ),
    Rule(
        "GitHub token",
        (b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_"),
        plugin="github_token.GitHubTokenDetector",
    ),
    Rule("GitHub token", (b"github_pat_",), r"github_pat_\w{60,}"),
    Rule(
        "GitLab token", (b"glpat-", b"gldt-", b"glrt-"), plugin="gitlab_token.GitLabTokenDetector"
    ),
    Rule("Google key", (b"AIza",), r"AIza[\w-]{35}", is_word=True),
    Rule("Google client secret", (b"GOCSPX-",), r"GOCSPX-[\w-]{28}"),
    Rule("Slack token", (b"xox", b"hooks.slack"), plugin="slack.SlackDetector"),
    Rule("Hugging Face token", (b"hf_",), r"hf_[A-Za-z]{34}", is_word=True),
    Rule("npm token", (b"npm_",), r"npm_[A-Za-z0-9]{36}", is_word=True),
    Rule("PyPI token", (b"pypi-AgE",), plugin="pypi_token.PypiTokenDetector"),
    Rule("Stripe key", (b"k_live_",), plugin="stripe.StripeDetector"),
    Rule("SendGrid key", (b"SG.",), plugin="sendgrid.SendGridDetector"),
    Rule("Azure key", (b"AccountKey=",), plugin="azure_storage_key.AzureStorageKeyDetector"),
    Rule(_PRIVATE_KEY, (b"PRIVATE KEY",), plugin="private_key.PrivateKeyDetector"),
    Rule(_PRIVATE_KEY, (b"PRIVATE KEY",), r"BEGIN ENCRYPTED PRIVATE KEY"),
    Rule(_URL_PASSWORD, (b"://",), plugin="basic_auth.BasicAuthDetector"),
)
_KEYWORDS = tuple({keyword: None for rule in _RULES for keyword in rule.keywords})

# State holds JSON, often JSON within JSON, and what terminals printed.
_SEPARATORS = re.compile(r"(?:\\+u001b|\x1b)\[[0-9;]*m|\\+(?:[nrt]|u[0-9a-f]{4})")
_KEY_BODY = re.compile(r"[^A-Za-z0-9+/][A-Za-z0-9+/]{40,}")
_URL_WITH_PASSWORD = re.compile(rb"://[^\s/@:]*:[^\s/@]{8,}@")
_PLACEHOLDER = re.compile(r"(?i)pass|secret|token|example|changeme|postgres|purged|xxx|[<{%\"]")
_AROUND = 64
_BASE64 = re.compile(rf"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/-]{{{_AROUND}}}", re.ASCII)
_UNMISTAKABLE = ("sk-ant-", "sk-proj-", "sk-svcacct-", "github_pat_", "pypi-AgE", "xoxb-", "xoxp-")


def find(data: bytes, start: int = 0) -> Iterator[tuple[str, str]]:
    """The kind and the text of each credential. Before `start` there is known to be none."""
    fresh = data[start:]
    keywords = {keyword for keyword in _KEYWORDS if keyword in fresh}
    if b"://" in keywords and not _URL_WITH_PASSWORD.search(fresh):
        keywords.remove(b"://")
    if not keywords:
        return
    text = _SEPARATORS.sub(" ", data.decode("latin-1")).replace("\\", "")
    for rule in _RULES:
        if not keywords.isdisjoint(rule.keywords):
            for pattern in _patterns(rule):
                for match in pattern.finditer(text):
                    if secret := _confirmed(rule, match):
                        yield rule.kind, secret


def masked(kind: str, secret: str) -> str:
    """At most the start, which names the kind of key, and the last two characters."""
    if kind in (PURGED, _PRIVATE_KEY, _URL_PASSWORD):
        return "********"
    return f"{secret[: min(7, len(secret) // 5)]}********{secret[-2:]}"


@cache
def _patterns(rule: Rule) -> list[re.Pattern[str]]:
    if not rule.plugin:
        return [re.compile(rule.pattern, re.ASCII)]
    module, name = rule.plugin.split(".")
    return list(getattr(import_module(f"detect_secrets.plugins.{module}"), name).denylist)


def _confirmed(rule: Rule, match: re.Match[str]) -> str | None:
    text, (start, end) = match.string, match.span()
    if rule.kind == _PRIVATE_KEY:
        # Code that handles keys has the first line too.
        body = _KEY_BODY.search(text, end, end + 300)
        return body[0][1:41] if body else None
    if rule.kind == _URL_PASSWORD:
        return match[1] if len(match[1]) >= 8 and not _PLACEHOLDER.search(match[1]) else None
    if "key" in match.re.groupindex:
        return match["key"]
    before, after = text[max(0, start - _AROUND) : start], text[end : end + _AROUND]
    if rule.is_word and (before[-1:].isalnum() or after[:1].isalnum()):
        return None
    # Megabytes of signatures and media spell any short prefix by chance.
    is_in_base64 = _BASE64.fullmatch(before) or _BASE64.fullmatch(after)
    is_unmistakable = match[0].startswith(_UNMISTAKABLE) or "T3BlbkFJ" in match[0]
    return None if is_in_base64 and not is_unmistakable else match[0]
