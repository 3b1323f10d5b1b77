"""The tokens and the cost that an entry reports, under the same names whatever its format."""

from typing import Any

from gitstate.importing.entries import Object, layers_of

_PLACES = ("usage", "usage_metadata", "usageMetadata", "last_token_usage")
_INPUT = ("input_tokens", "prompt_tokens", "inputTokens", "promptTokenCount", "input")
_OUTPUT = ("output_tokens", "completion_tokens", "outputTokens", "candidatesTokenCount", "output")
# Anthropic, Bedrock and pi count cached input apart. The others include it in their input.
_CACHED_APART = (
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
    *("cacheReadInputTokens", "cacheWriteInputTokens"),
    *("cacheRead", "cacheWrite"),
)
_LARGEST = 1 << 53


def usage_of(entry: Any) -> dict[str, float]:
    """`input_tokens` (cached ones too), `output_tokens` and `cost`: those that are above zero."""
    layers = layers_of(entry)
    holders = [*layers, *(_object(layer, "info") for layer in layers)]
    usage = next(filter(None, (_object(held, key) for held in holders for key in _PLACES)), {})
    # Gateways that speak OpenAI's format may repeat the cached share under Anthropic's names.
    cached = 0 if "prompt_tokens" in usage else sum(_amount(usage, key) for key in _CACHED_APART)
    found = {
        "input_tokens": _amount(usage, *_INPUT) + cached,
        "output_tokens": _amount(usage, *_OUTPUT),
        "cost": _amount(usage, "cost")
        or _amount(_object(usage, "cost"), "total")
        or _amount(layers[0] if layers else {}, "costUSD"),
    }
    return {name: amount for name, amount in found.items() if amount}


def _object(holder: Object, key: str) -> Object:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _amount(holder: Object, *keys: str) -> float:
    given: list[Any] = [holder.get(key) for key in keys]
    return next((n for n in given if type(n) in (int, float) and 0 < n < _LARGEST), 0)
