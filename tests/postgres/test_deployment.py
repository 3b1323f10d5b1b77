"""Poolers, forks, roles, TLS, passwords and names."""

import gzip
import json
import os
import pickle
import re
import subprocess
import traceback
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gitstate import (
    ANY,
    AgentCheckpoint,
    GitStateError,
    InvalidInputError,
    OutcomeUnknownError,
    SessionManager,
    StorageError,
    Store,
    UnsupportedFormatError,
)
from gitstate._util import shell
from tests.postgres.servers import PASSWORD, PgBouncer, Postgres, free_port, program
from tests.postgres.support import every_row, history, table
from tests.remotes.support import every_byte
from tests.support import git, invoke


def test_reading_makes_no_tables(a, postgres, database):
    assert (a.head, a.store.agents(), list(a.store.find()), list(a.store.events())) == (
        None,
        [],
        [],
        [],
    )
    assert postgres.sql("SELECT to_regnamespace(%s)", [database.rpartition("=")[2]]) == [(None,)]


def test_a_newer_format_is_refused(machine, a, postgres, database):
    a.save("step")
    postgres.sql(f"UPDATE {table(database, 'store')} SET format = 2")
    for action in (a.load, lambda: a.save("more"), machine("b").agents):
        pytest.raises(UnsupportedFormatError, action).match("Upgrade gitstate")


@pytest.mark.parametrize("theirs", ["agents (name text)", "store (format text)", "store (id int)"])
def test_another_programs_tables_are_not_taken_for_a_store(a, postgres, database, theirs):
    postgres.sql(f"CREATE SCHEMA {database.rpartition('=')[2]}")
    postgres.sql(f"CREATE TABLE {table(database, theirs)}")
    for action in (a.store.agents, lambda: a.save("step")):
        pytest.raises(StorageError, action).match("choose another schema")


def test_a_user_with_no_home_has_a_temporary_cache(database, tmp_path, monkeypatch):
    (file := tmp_path / "file").touch()
    pytest.raises(StorageError, Store, database, cache=file).match("GITSTATE_CACHE")
    monkeypatch.delenv("GITSTATE_CACHE", raising=False)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(file))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert (agent := Store(database).agent("x")).save("step").number == 1
    assert agent.path.parent.parent == tmp_path


@pytest.mark.parametrize(
    ("command", "word"), [("agents --sort name", None), ("gc --all", b"UPDATE")]
)
def test_a_command_on_many_agents_fails_once_in_an_outage(a, relay, database, command, word):
    for name in "abcdefgh":
        a.store.agent(name).save("step")
    start, cuts = word or bytes.fromhex(a.store.agent("b").path.stem), []

    def fault(data):
        if cuts or start in data:
            cuts.append(data)
        return "before" if cuts else None

    relay.fault = fault
    result = invoke("--dir", relay.url(database), *command.split())
    assert result.exit_code == 3 and "Could not reach" in result.stderr and len(cuts) < 4


def test_the_demo_runs_on_a_url_with_a_password(database):
    result = invoke("--dir", database, "demo", "--files", "--json")
    assert json.loads(result.stdout)["first_bad"]["step"] == "tidy"
    assert PASSWORD not in result.output


def test_through_pgbouncer_in_transaction_mode(machine, postgres, database, b):
    def work(n):
        agent = stores[n % 2].agent("x")
        agent.once(str(n // 2), int)
        with agent.side_log("notes").locked():
            return agent.append("step", {"items": [n]}, expect=ANY).number

    with PgBouncer(postgres) as pooler, ThreadPoolExecutor(12) as threads:
        url = database.replace(str(postgres.port), str(pooler.port))
        stores = [machine(name, url) for name in "cd"]
        assert sorted(threads.map(work, range(40))) == list(range(1, 41))
    assert sorted(b.get("items")) == list(range(40))


def test_a_server_whose_transactions_are_serializable(machine, database):
    url = database + "&options=-c%20default_transaction_isolation%3Dserializable"
    agents = [machine(name, url).agent("x") for name in "abcd"]
    with ThreadPoolExecutor(4) as threads:
        numbers = threads.map(lambda agent: agent.save("step", 1).number, agents * 8)
        assert sorted(numbers) == list(range(1, 33))


def test_a_forked_child_has_connections_of_its_own(start, a):
    script = """
agent.save("first", {"items": []})
if not (pid := os.fork()):
    for n in range(20): agent.append("child", {"items": [n]}, expect=gitstate.ANY)
    sys.exit()
for n in range(20): agent.append("parent", {"items": [n]}, expect=gitstate.ANY)
print(os.waitpid(pid, 0)[1], agent.head.number)
"""
    assert start(script, lease=30).communicate()[0] == "0 41\n"
    assert sorted(a.get("items")) == sorted([*range(20)] * 2)


def test_a_role_that_may_only_read_runs_every_read(machine, a, postgres, database, tmp_path):
    a.save("one", {"n": 1}, meta={"team": 7})
    a.once("k", int)
    a.save("two", {"n": 2})
    a.restore("one")
    a.side_log("notes").append(1)
    role = schema = database.rpartition("=")[2]
    postgres.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO {role};"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
    )
    url = database.replace("//app", f"//{role}")
    git(tmp_path / "remote.git", "init", "--bare")
    for command in (
        *("agents --where team=7", "grep 2", "log x --all", "show x", "diff x @1 @2", "blame x n"),
        *("effects x", "events", "verify x", "view x -o x.html", "prune x --keep-last 1 --dry-run"),
        *("purge x --dry-run", f"push x {tmp_path}/remote.git"),
    ):
        result = invoke("--dir", url, *command.split(), input="a-secret-to-purge")
        assert result.exit_code == 0, (command, result.stderr)
    reader = machine("reader", url)
    assert reader.agent("x").once("k", pytest.fail) == 0
    reader.copy_to(tmp_path / "copy")
    assert history(Store(tmp_path / "copy").agent("x")) == history(a)
    for name in ("x", "new"):
        pytest.raises(StorageError, reader.agent(name).save, "no").match("permission denied")


def test_libpqs_variables_and_tls(tmp_path, monkeypatch):
    subprocess.run(
        [
            program("openssl"),
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            "key",
            "-out",
            "cert",
            "-subj",
            "/CN=127.0.0.1",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ],
        check=True,
        capture_output=True,
    )
    postgres = Postgres(ssl="on")
    postgres.settings |= {
        f"ssl_{n}_file": postgres.write(n, Path(n).read_text()) for n in ("key", "cert")
    }
    with postgres:
        variables = {
            "HOST": "127.0.0.1",
            "PORT": postgres.port,
            "USER": "app",
            "PASSWORD": PASSWORD,
        }
        for name, value in (variables | {"DATABASE": "postgres", "SSLMODE": "verify-full"}).items():
            monkeypatch.setenv(f"PG{name}", str(value))
        monkeypatch.setenv("GITSTATE_DIR", "postgresql://")
        pytest.raises(StorageError, Store().agent("x").save, "step").match("root certificate")
        monkeypatch.setenv("PGSSLROOTCERT", os.path.abspath("cert"))
        Store().agent("x").save("step")
        ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'gitstate'"
        assert postgres.sql(f"SELECT DISTINCT ssl FROM pg_stat_ssl WHERE pid IN ({ours})") == [
            (True,)
        ]


@pytest.mark.parametrize("in_query", [False, True])
def test_the_password_is_shown_nowhere(postgres, database, home, in_query):
    url = database.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}" if in_query else database
    agent = (store := Store(url)).agent("x")
    agent.save("one", {"n": 1})
    agent.save("two", {"n": 2})
    pytest.raises(ZeroDivisionError, agent.once, "k", divmod, 1, 0)
    shown = [
        repr(store),
        repr(agent),
        str(pytest.raises(OutcomeUnknownError, agent.once, "k", divmod, 1, 0).value),
    ]
    for command in (
        *("restore x @1", "effects x", "log y", "agents --json", "events", "view x -o x.html"),
        *("fork x @1 twin --json", "hooks install backup --to ../b.git", "hooks list"),
        *("snapshot x.html", "push x", "agents --status error"),
    ):
        shown.append(invoke("--dir", url, *command.split()).output)
    shown += [
        invoke("copy", url, "copy").output,
        invoke("copy", url, url).output,
        *(invoke(*misplaced, url).output for misplaced in ([], ["log"], ["agents"])),
        invoke("import", "*", url).output,
        Path("x.html").read_text(),
    ]
    shown.append(gzip.decompress(b64decode(re.search("H4sI[^<]*", shown[-1])[0])).decode())
    assert shell.quote(store.address) in shown[3] and store.address in shown[-1]
    stored = every_row(postgres, database) + every_byte(home) + every_byte(store.path)
    assert PASSWORD.encode() not in "".join(shown).encode() + stored
    assert pickle.loads(pickle.dumps(store)).agent("x").head.number == 1


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:top-secret@127.0.0.1:PORT/db",
        "postgresql://app:top@secret@127.0.0.1:PORT/db",
        "postgresql://app:top/secret@127.0.0.1:PORT/db",
        "postgresql://app:top/se?cret=@127.0.0.1:PORT/db",
        "postgresql://app:top%secret@127.0.0.1:PORT/db",
        "postgresql://app:top secret@127.0.0.1:PORT/db",
        "postgresql://127.0.0.1:PORT/db?password=top&secret",
        "postgresql://127.0.0.1:PORT?password=top@secret",
        "postgresql://127.0.0.1:PORT/db?pass%77ord=top-secret&sslpassword=top-secret",
        "postgresql://app:top-secret@127.0.0.1:PORT/db?nonsense=1",
        "postgresql://app:top-secret@127.0.0.1:PORT/db?schema=a;b",
        "postgresql://app:top-secret@[::1/db",
        "postgresql://app:top-secret\0@127.0.0.1:PORT/db",
        "postgresql+psycopg://app:top-secret@127.0.0.1:PORT/db",
        "postgresql:/app:top-secret@127.0.0.1:PORT/db",
        '"postgresql://app:top-secret@127.0.0.1:PORT/db"',
        "jdbc:postgresql://127.0.0.1:PORT/db?password=top-secret",
        "mysql://app:top-secret@127.0.0.1:PORT/db",
        "host=127.0.0.1 port=PORT password=top-secret",
    ],
)
def test_a_url_that_fails_keeps_its_password_to_itself(url):
    pytest.importorskip("psycopg")
    url = url.replace("PORT", str(free_port()))
    error = pytest.raises(GitStateError, lambda: Store(url).agent("x").save("step")).value
    shown = "".join(traceback.format_exception(error.with_traceback(None)))
    assert "top" not in shown and "cret" not in shown and os.listdir() == []


def test_any_text_is_a_name(a, b):
    names = [
        "a\0b",
        "\ud800",
        "'; DROP TABLE agents; --",
        "%(key)s {s}",
        "../..",
        "é" * 60_000,
        "é" * 300,
    ]
    for name in names:
        a.store.agent(name).save(name, name, meta={name: name})
        a.store.record_event("note", name, name)
    assert b.store.agents() == sorted(names) == sorted(event.agent for event in b.store.events())
    assert b.store.agents("é" * 301) == ["é" * 60_000] and b.store.agents("a\0") == ["a\0b"]
    for name in names:
        assert [info.name for info in b.store.find(where={name: name})] == [name]
        assert b.store.agent(name).load(name).memory == name


def test_the_drop_in_class_takes_a_url(database):
    AgentCheckpoint("x", database).save("plan", {"a": 1}, ["go"])
    again = pickle.loads(pickle.dumps(AgentCheckpoint("x", database)))
    assert again.restore("plan")["memory"] == {"a": 1} and os.listdir() == []


def test_session_files_and_hook_programs_stay_with_folders(database, monkeypatch):
    Path("chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    pytest.raises(InvalidInputError, SessionManager, "chat.json", database).match("in a folder")
    assert "need a store in a folder" in invoke("--dir", database, "hooks", "list").output
    result = invoke("--dir", database, "hooks", "install", "size-budget", "--max-size", "1MB")
    assert result.exit_code == 3 and "in a folder" in result.stderr
    assert "There is no agent 'typo'" in invoke("--dir", database, "log", "typo").stderr
    monkeypatch.setenv("GITSTATE_DIR", database)  # Sessions then have their usual folder.
    assert invoke("snapshot", "chat.json").exit_code == 0 and Store().agents() == []
