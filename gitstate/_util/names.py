"""The names that users give to agents and steps."""

from gitstate.errors import InvalidInputError

_MAX_NAME_LENGTH = 65_536


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidInputError(f"{what} must be some text, not {name!r}. Any text will do.")
    if len(name) > _MAX_NAME_LENGTH:
        raise InvalidInputError(
            f"{what} has {len(name):,} characters, and the limit is {_MAX_NAME_LENGTH:,}. Put long "
            "text in the state instead."
        )
    return name if type(name) is str else "".join(name)  # A str enum's own text, not its repr.
