"""Tables of each format keep opening. Run this module to dump a sample of a new one."""

import gzip
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from gitstate import Store
from tests.postgres.servers import Postgres, program
from tests.support import fsck

FOLDER = Path(__file__).parent.parent / "formats"


def build(store):
    agent = store.agent("support/7")
    agent.once("charge", str, "receipt")
    for n in range(130):  # Some are packed, and some are not.
        agent.append("step", {"items": [n]}, meta={"customer": n // 100})
    agent.restore(129)
    agent.save("failed", meta={"error": "timed out"})
    agent.side_log("notes").append("one")
    agent.side_log("notes").append("two")
    store.agent("gone").save("step")
    store.delete("gone", everywhere=True)


def test_the_tables_of_format_1_open_whole(postgres, database):
    dump = gzip.decompress((FOLDER / "postgres-1.sql.gz").read_bytes()).decode()
    postgres.sql(dump.replace("sample_store", database.rpartition("=")[2]))
    agent = (store := Store(database)).agent("support/7")
    assert (agent.get("items"), agent.get("items", 130)) == (list(range(129)), list(range(130)))
    assert agent.once("charge", pytest.fail, "receipt") == "receipt"
    assert agent.side_log("notes").read() == ["one", "two"]
    assert [event.kind for event in store.events()] == ["restore", "delete"]
    for filters in (
        {"status": "error"},
        {"where": {"customer": 1}},
        {"where": {"customer": 0}, "ever": True},
    ):
        assert [info.name for info in store.find(**filters)] == ["support/7"]
    assert agent.append("more", {"items": [0]}).number == 132 and agent.verify().ok
    fsck(agent.path)


if __name__ == "__main__":
    from gitstate.core.postgres.schema import FORMAT

    with Postgres() as server, TemporaryDirectory() as cache:
        with Store(server.url() + "?schema=sample_store", cache=cache) as store:
            build(store)
        command = [program("pg_dump"), "-O", "--inserts", "-n", "sample_store", server.url()]
        dump = subprocess.run(command, capture_output=True, check=True).stdout
    with gzip.open(FOLDER / f"postgres-{FORMAT}.sql.gz", "xb") as file:
        file.write(re.sub(rb"(?m)^(--|\\).*\n", b"", dump))  # Comments, and commands for psql.
