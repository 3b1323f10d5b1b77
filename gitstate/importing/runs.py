"""The runs in an evaluation's file or folder, each with its name and `meta` from its fields."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Formatter
from typing import Any, BinaryIO, NamedTuple

from gitstate._util.files import explaining_failures
from gitstate._util.paths import format_path
from gitstate.errors import InvalidInputError
from gitstate.importing import files, messages

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_MAX_FIELDS_OFFERED = 12


class Run(NamedTuple):
    origin: str
    """Where it is, for an error."""
    entries: list[Any]
    meta: dict[str, Any]


class _Record(NamedTuple):
    value: Any
    origin: str
    place: dict[str, Any]
    """`file` and `index`, which serve as fields where it has none of those names."""


def named_runs(
    template: str, source: str | os.PathLike[str] | BinaryIO, key: str | None, meta: Sequence[str]
) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for record in _records(source):
        name = _name(template, record)
        if name in runs:
            raise InvalidInputError(
                f"Both {runs[name].origin} and {record.origin} would be named {name!r}. Nothing "
                f"was imported. Put a field that tells them apart in the name: {_offer(record)}."
            )
        values = {field: _field(record, field) for field in meta}
        runs[name] = Run(record.origin, _entries(record, key), values)
    return runs


def _records(source: str | os.PathLike[str] | BinaryIO) -> Iterator[_Record]:
    if not isinstance(source, str | os.PathLike):
        yield from _records_in(files.read_stream(source, "the input"), {}, None)
    elif not os.path.isdir(source):
        yield from _records_in(files.read_file(source), {"file": Path(source).stem}, None)
    else:
        with explaining_failures(f"list {source}"):
            paths = sorted(_run_files(Path(source)))
        if not paths:
            raise InvalidInputError(
                f"No file in {source} ends in {', '.join(_SUFFIXES)}. Give the folder of the runs."
            )
        for index, path in enumerate(paths):
            name = path.relative_to(source).with_suffix("").as_posix()
            yield from _records_in(files.read_file(path), {"file": name}, index)


def _run_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _run_files(path)
        elif path.suffix.lower() in _SUFFIXES and path.is_file():
            yield path


def _records_in(
    text: files.JsonText, place: dict[str, Any], index_in_folder: int | None
) -> Iterator[_Record]:
    values = text.values()
    whole = values[0] if len(values) == 1 else values
    runs = messages.runs_in(whole)
    if runs is None and index_in_folder is not None:
        is_one_line = isinstance(whole, dict) and "role" in whole
        yield _Record(
            values if is_one_line else whole, text.name, place | {"index": index_in_folder}
        )
        return
    if runs is None:
        runs = whole if isinstance(whole, list) else values
        if not runs:
            raise InvalidInputError(f"The list in {text.name} is empty, so there is no run.")
        if messages.are_messages(runs):
            raise InvalidInputError(f"There is one run in {text.name}. Leave out --each.")
    for index, run in enumerate(runs):
        yield _Record(run, f"run {index + 1:,} in {text.name}", place | {"index": index})


def _entries(record: _Record, key: str | None) -> list[Any]:
    if key is not None:
        return messages.list_at(record.value, key, record.origin)
    if isinstance(record.value, list):
        return record.value
    return messages.only_list(record.value, record.origin)


def _name(template: str, record: _Record) -> str:
    name = ""
    try:
        for literal, field, spec, _ in Formatter().parse(template):
            name += literal
            if field is None:
                continue
            value = _field(record, field)
            if not isinstance(value, str | int | float):
                raise InvalidInputError(
                    f"The field {field!r} of {record.origin} is not a text or a number, so it "
                    f"can't be in a name. Choose from: {_offer(record)}."
                )
            name += format(value, spec or "")
    except InvalidInputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(
            f"Can't make a name for {record.origin} from {template!r}: {error}. Write a field as "
            "{task_id}, and a brace itself twice."
        ) from None
    return name


def _field(record: _Record, field: str) -> Any:
    try:
        return messages.value_at(record.value, field)
    except LookupError:
        if field in record.place:
            return record.place[field]
    raise InvalidInputError(
        f"There is no field {field!r} in {record.origin}. Nothing was imported. Choose from: "
        f"{_offer(record)}."
    )


def _offer(record: _Record) -> str:
    paths = sorted(_plain_fields(record.value, ()), key=len)[:_MAX_FIELDS_OFFERED]
    return ", ".join(dict.fromkeys([*map(format_path, paths), *record.place]))


def _plain_fields(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict) and len(path) < 3:
        for key, inner in value.items():
            yield from _plain_fields(inner, (*path, key))
    elif path and isinstance(value, str | int | float):
        yield path
