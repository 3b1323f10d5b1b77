"""Throwaway servers on the loopback address: PostgreSQL, PgBouncer, and a relay that can fail."""

import glob
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

PASSWORD = "hunter2-s3cret"

_schemas = count()


def program(name):
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
    if not (path := shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))):
        pytest.skip(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(is_true, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := is_true()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


class Server:
    """Has a port and a folder. These programs refuse to run as root."""

    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    def __init__(self):
        self.psycopg = pytest.importorskip("psycopg")
        program("initdb")
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="gitstate-server-"))
        self.process = None
        if self.user:
            shutil.chown(self.folder, self.user)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, user="app", port=None):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{port or self.port}/postgres"

    def new_store(self):
        return f"{self.url()}?schema=store_{next(_schemas)}"

    def sql(self, statement, values=None):
        with self.psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o600)
        if self.user:
            shutil.chown(self.folder / name, self.user)
        return self.folder / name

    def run(self, name, *arguments):
        environment = os.environ | {"PGPASSWORD": PASSWORD}
        command = [program(name), *map(str, arguments)]
        done = subprocess.run(
            command, user=self.user, cwd=self.folder, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr

    def serve(self, name, *arguments):
        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(self.psycopg.OperationalError):
                return self.sql("SELECT 1")
            return None

        with open(self.folder / "log", "ab") as log:
            command = [program(name), *map(str, arguments)]
            self.process = subprocess.Popen(
                command, user=self.user, cwd=self.folder, stdout=log, stderr=log
            )
        wait_until(is_up)


class Postgres(Server):
    def __init__(self, primary=None, **settings):
        super().__init__()
        self.data = self.folder / "data"
        self.settings = {"fsync": "off", "shared_buffers": "32MB", **settings}
        if primary:
            source = ("-h", "127.0.0.1", "-p", primary.port, "-U", "app")
            self.run("pg_basebackup", "-D", self.data, "-R", "-N", "-c", "fast", *source)
        else:
            file = self.write("password", PASSWORD)
            login = ("-U", "app", "--pwfile", file, "-A", "md5")
            self.run("initdb", "-D", self.data, "-N", "-E", "UTF8", "--no-locale", *login)

    def start(self):
        where = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings = [f"--{name}={value}" for name, value in (self.settings | where).items()]
        self.serve("postgres", "-D", self.data, *settings)

    def stop(self):
        """As in a crash: nothing is flushed."""
        if self.process and self.process.poll() is None:
            self.run("pg_ctl", "-D", self.data, "-m", "immediate", "-W", "stop")
            self.process.wait()

    def promote(self):
        self.run("pg_ctl", "-D", self.data, "promote")


class PgBouncer(Server):
    def __init__(self, server):
        program("pgbouncer")
        super().__init__()
        users = self.write("users", f'"app" "{PASSWORD}"')
        self.config = self.write(
            "pgbouncer.ini",
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = {users}\npool_mode = transaction\n"
            "default_pool_size = 2\nserver_round_robin = 1\n",
        )

    def start(self):
        self.serve("pgbouncer", self.config)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Relay:
    """Passes a client's bytes to a server and back, and counts the round trips.

    `fault(data)` sees what the client sends. It may return "before" or "after", to cut the
    connection before the server has that or before the client has the answer; "late", to cut it and
    hold the bytes back until `deliver`; or "silence".
    """

    def __init__(self, server):
        self.server, self.trips, self.sent, self.fault = server, 0, 0, lambda data: None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.held = self.listener.getsockname()[1], []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def url(self, direct):
        return direct.replace(f":{self.server.port}/", f":{self.port}/")

    def deliver(self):
        for upstream, data in self.held:
            with upstream:
                upstream.sendall(data)
                upstream.recv(1 << 16)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._pass, args=self.listener.accept()[:1], daemon=True
                ).start()

    def _pass(self, client):
        verdict, is_asking = None, False
        with suppress(OSError), client, socket.socket() as upstream:
            upstream.connect(("127.0.0.1", self.server.port))
            for each in (client, upstream):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, upstream], [], [])[0][0]).recv(1 << 20):
                if source is upstream:
                    if verdict == "after":
                        return
                    is_asking = False
                    client.sendall(data)
                    continue
                self.trips, self.sent = self.trips + (not is_asking), self.sent + len(data)
                is_asking, verdict = True, verdict or self.fault(data)
                if verdict == "late":
                    self.held.append((upstream.dup(), data))
                if verdict in ("before", "late"):
                    return
                if verdict != "silence":
                    upstream.sendall(data)
