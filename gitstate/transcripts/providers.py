"""What a model's name says about the rules that its provider applies."""

import re
from typing import NamedTuple

# A gateway's prefix or a local tag, as in `mistralai/…` or `mistral:7b`, means other rules.
_FAMILIES = {
    "claude": r".*(claude|opus|sonnet|haiku)",
    "claude-200k": r"(?!.*\[1m\]).*(claude-3|haiku-4|(sonnet|opus)-4(?![-.][6-9]\b))",
    "binds-thinking": r".*claude-[a-z]+-(5[-.][1-9]\b|[6-9])",
    "bedrock": r"([a-z-]+\.)?(anthropic|amazon|meta|mistral)\.|arn:aws",
    "openai": r"(gpt-(?!oss)|o\d|codex-)",
    "gemini-3": r"(models/)?gemini-([3-9]|\d\d)",
    "mistral": r"(?!.*:)(open-)?(mistral|ministral|mixtral|magistral|codestral|devstral|pixtral)-",
    "echoes-reasoning": r"(?!.*:)(deepseek|kimi)-",
    "always-thinks": r"deepseek-reasoner|kimi-.*thinking",
}


def is_a(model: str, family: str) -> bool:
    return bool(model and re.match(_FAMILIES[family], model[:200], re.IGNORECASE))


class Limits(NamedTuple):
    """On attachments. Sizes are in characters of base64, and 0 is no limit."""

    side: int = 0
    side_of_many: int = 0
    image_size: int = 0
    images: int = 0
    pages: int = 0
    request_size: int = 0
    checks_types: bool = False  # it takes four types of image, and their labels must be right


MANY_IMAGES = 20
_BEDROCK = Limits(side=8000, image_size=5 << 20, checks_types=True)
_CLAUDE = _BEDROCK._replace(side_of_many=2000, images=600, pages=600, request_size=32 << 20)


def limits_of(provider: str, model: str) -> Limits:
    """`provider` is the one that the format implies, which another's model overrules."""
    if is_a(model, "claude-200k"):
        return _CLAUDE._replace(images=100, pages=100)
    if is_a(model, "claude") or (provider == "anthropic" and not model):
        return _CLAUDE
    return _BEDROCK if provider == "bedrock" else Limits()
