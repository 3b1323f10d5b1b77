"""The `store` argument, which every integration takes."""

import os

from gitstate import InvalidInputError, Store

StoreOrPath = Store | str | os.PathLike[str] | None


def as_store(store: StoreOrPath) -> Store:
    """Opens the store. A SQLite path is refused, since it would look like an empty store."""
    if store == ":memory:":
        raise InvalidInputError("A gitstate store is always on disk. Give it a folder.")
    opened = store if isinstance(store, Store) else Store(store)
    if os.path.isfile(opened.path):
        raise InvalidInputError(
            f"{opened.path} is a file, and a store needs a folder. Give one, such as '.gitstate'. "
            "The integration's page in the docs shows how to bring a database's history over."
        )
    return opened
