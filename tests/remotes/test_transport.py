"""Real servers on loopback, and what goes wrong on the way to them."""

import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from gitstate import InvalidInputError
from gitstate.errors import RemoteError
from gitstate.remotes.address import parse
from tests.remotes.servers import PASSWORD, USER, http_server, self_signed, ssh_server
from tests.remotes.support import (
    assert_same,
    assert_sound,
    every_byte,
    hook,
    live,
    noise,
    refs_of,
    save,
)
from tests.support import fsck, git


@pytest.fixture
def server(remote, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http_server(remote.parent) as server:
        server.url = f"http://{USER}:{quote(PASSWORD, safe='')}@{server.host}/remote.git"
        yield server


def configure(name, value):
    subprocess.run(["git", "config", "--global", name, value], check=True)


def test_a_password_in_the_url_works_and_is_written_nowhere(here, there, server, home):
    configure("credential.helper", "store")
    save(here, "a", "b")
    shown = []
    report = here.push(server.url, progress=shown.append)
    there.pull(server.url, progress=shown.append)
    assert_same(here, there)
    assert report.url == f"http://{USER}@{server.host}/remote.git"
    assert any("Writing objects" in line for line in shown)
    written = every_byte(here.store.path) + every_byte(there.store.path) + every_byte(home)
    assert b"tr0ub4dor" not in written + repr(shown).encode()


def test_the_users_credential_helper_and_insteadof_work(here, there, server, home):
    (home / ".git-credentials").write_text(server.url.removesuffix("/remote.git") + "\n")
    configure("credential.helper", "store")
    configure(f"url.http://{server.host}/.insteadOf", "work:")
    save(here, "a")
    here.push("work:remote.git")
    there.pull("work:remote.git")
    assert_same(here, there)


@pytest.mark.parametrize("credentials", ["bot:wrong-password@", "wrong-password-as-a-token@", ""])
def test_a_wrong_password_is_a_clear_error_that_does_not_show_it(here, server, credentials):
    save(here, "a")
    with pytest.raises(RemoteError, match="Check the credentials") as error:
        here.push(f"http://{credentials}{server.host}/remote.git")
    assert "wrong-password" not in str(error.value)
    assert here.push(server.url).sent == 1


def test_only_what_is_new_travels(here, there, server):
    here.save("large", {"text": noise(400_000)})
    here.push(server.url)
    there.pull(server.url)
    server.traffic = 0
    save(here, "small")
    here.push(server.url)
    there.pull(server.url)
    assert_same(here, there)
    assert server.traffic < 10_000


def cut_pack(body):
    return body[: len(body) // 2] if b"PACK" in body else body


def test_a_connection_that_drops_leaves_both_sides_whole(here, there, remote, server):
    here.save("large", {"text": noise(100_000)})
    server.on_request = server.on_reply = cut_pack
    pytest.raises(RemoteError, here.push, server.url)
    assert refs_of(remote) == []
    server.on_request = lambda body: body
    here.push(server.url)
    pytest.raises(RemoteError, there.pull, server.url)
    assert there.store.agents() == []
    server.on_reply = lambda body: body
    there.pull(server.url)
    assert_same(here, there)
    assert list(there.store.path.glob(".work/transfers/*")) == []


def test_a_push_whose_answer_was_lost_can_be_run_again(here, remote, server):
    save(here, "a", "b")
    here.push(server.url)
    here.prune(1)
    save(here, "c")
    server.on_reply = lambda body: b"" if b"unpack ok" in body else body
    pytest.raises(RemoteError, here.push, server.url)
    server.on_reply = lambda body: body
    save(here, "d")
    assert here.push(server.url).sent == 1
    assert refs_of(remote) == refs_of(here.path)


@pytest.mark.parametrize("scheme", ["http", "git"])
def test_a_server_that_hangs_is_given_up_on(here, scheme, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save(here, "a")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/remote.git"
        with pytest.raises(RemoteError, match=r"nothing was heard for 0\.5 s"):
            here.push(url, timeout=0.5)


def stall(server, side):
    """Holds up the first pack until the second event is set."""
    reached, released = threading.Event(), threading.Event()

    def wait(body):
        if b"PACK" in body:
            reached.set()
            released.wait(60)
        return body

    setattr(server, side, wait)
    return reached, released


@pytest.mark.parametrize("prunes", [False, True])
def test_work_goes_on_during_a_slow_pull(here, there, server, prunes):
    save(here, "a", "b")
    here.push(server.url)
    there.pull(server.url)
    save(here, "theirs")
    here.push(server.url)
    reached, released = stall(server, "on_reply")
    with ThreadPoolExecutor() as pool:
        pulling = pool.submit(there.pull, server.url)
        assert reached.wait(60)
        save(there, "meanwhile")
        if prunes:
            there.prune(2)
        released.set()
        assert there.load(pulling.result().theirs.commit).memory == here.load().memory
    assert live(there) == ["a", "b", "meanwhile"][prunes:]
    assert_sound(there)


def test_saves_go_on_during_a_slow_push(here, remote, server):
    save(here, "a")
    reached, released = stall(server, "on_request")
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(here.push, server.url)
        assert reached.wait(60)
        save(here, "meanwhile")
        released.set()
        assert pushing.result().head.step == "a"
    assert here.push(server.url).sent == 1
    assert refs_of(remote) == refs_of(here.path)


def test_a_killed_pull_leaves_nothing_in_the_way(here, there, server):
    save(here, "a")
    here.push(server.url)
    reached, released = stall(server, "on_reply")
    command = ["-m", "gitstate", "--dir", there.store.address, "pull", there.name, server.url]
    with subprocess.Popen([sys.executable, *command]) as process:
        assert reached.wait(60)
        process.send_signal(signal.SIGKILL)
    assert list(there.store.path.glob(".work/transfers/*")) != []
    server.on_reply = lambda body: body
    there.pull(server.url)
    assert_same(here, there)
    assert list(there.store.path.glob(".work/transfers/*")) == []
    released.set()


def test_ssh_with_the_users_config(here, there, remote, tmp_path):
    with ssh_server(tmp_path / "ssh") as config:
        configure("core.sshCommand", f"ssh -F {config}")
        save(here, "a", "b")
        here.push(f"shelf:{remote}")
        there.pull(f"ssh://shelf{remote}")
        assert_same(here, there)
        (tmp_path / "ssh" / "user.pub").write_text("")
        with pytest.raises(RemoteError, match="Check the credentials"):
            here.push()


def test_one_refused_ref_fails_the_whole_push(here, remote):
    save(here, "fine", "banned")
    refusal = hook(
        remote, "update", '[ "$1" != refs/tags/banned ] || { printf "no\\033[2J"; false; }'
    )
    with pytest.raises(RemoteError, match=r"refs/tags/banned \[remote rejected\]") as error:
        here.push(remote)
    assert "\x1b" not in str(error.value)
    assert refs_of(remote) == []
    refusal.unlink()
    assert here.push(remote).sent == 2


def test_a_full_remote_says_so(here, remote):
    here.save("large", noise(50_000))
    git(remote, "config", "receive.maxInputSize", "1000")
    with pytest.raises(RemoteError, match="Make room"):
        here.push(remote)
    fsck(remote)
    git(remote, "config", "--unset", "receive.maxInputSize")
    assert here.push(remote).sent == 1


@pytest.mark.parametrize(
    ("rows", "edit"),
    [
        ("", lambda text: text.partition("\n\n")[0] + "\n\nAdd a README"),
        ("", lambda text: text.replace("Number: 2", "Number: 1")),
        ("120000 blob {blob}\textra.json\n", str),
        ("100644 blob {blob}\t.git\n", str),
        (None, str),
    ],
    ids=["no checkpoint", "numbers fall", "a link", "a .git", "no state"],
)
def test_what_arrives_is_checked_before_any_ref_moves(here, there, remote, rows, edit):
    save(here, "a")
    here.push(remote)
    there.pull(remote)
    save(here, "b")
    here.push()
    blob, old_tree = git(remote, "rev-parse", "main:memory.json", "main^{tree}").split()
    listing = "" if rows is None else git(remote, "ls-tree", "main") + "\n" + rows.format(blob=blob)
    tree = git(remote, "mktree", input=listing)
    text = edit(git(remote, "cat-file", "commit", "main").replace(old_tree, tree)) + "\n"
    forged = git(remote, "hash-object", "-w", "-t", "commit", "--stdin", input=text)
    git(remote, "update-ref", "refs/heads/main", forged)
    before = every_byte(there.store.path)
    pytest.raises(RemoteError, there.pull)
    assert every_byte(there.store.path) == before


def test_git_takes_no_settings_from_the_agent_or_a_calling_hook(
    here, remote, tmp_path, monkeypatch
):
    save(here, "a")
    hook(here.path, "pre-push", f"touch {tmp_path}/ran")
    git(here.path, "config", f"url.{tmp_path}/elsewhere.insteadOf", str(remote))
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(here.path))
        patch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path))
        here.push(remote)
    assert refs_of(remote) == refs_of(here.path)
    assert not (tmp_path / "ran").exists()


def test_odd_characters_in_paths_stay_text(tmp_path, remote):
    from gitstate import Store

    odd = remote.rename(remote.with_name('a "b" \\ $(c); #d.git'))
    here, there = (Store(tmp_path / f'{n} "x" \\ #:é').agent("-a") for n in range(2))
    save(here, "a")
    here.push(odd)
    there.pull(odd)
    assert_same(here, there)


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_sha256_remote_is_named_and_the_advice_works(here, tmp_path, monkeypatch, is_empty):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    save(here, "a")
    git(".", "init", "--bare", "-b", "main", wrong := tmp_path / "wrong.git")
    if not is_empty:
        git(wrong, "update-ref", "refs/tags/any", git(wrong, "hash-object", "-w", wrong / "HEAD"))
    with pytest.raises(RemoteError, match="is a SHA-256 repository") as raised:
        here.push(wrong)
    subprocess.run([*str(raised.value).split("`")[-2].split(), tmp_path / "new.git"], check=True)
    here.push(tmp_path / "new.git")
    assert git(tmp_path / "new.git", "rev-parse", "main") == here.head.commit


def test_errors_name_the_next_step(here, tmp_path, remote, monkeypatch):
    save(here, "a")
    with pytest.raises(RemoteError, match="git init --bare -b main"):
        here.pull(tmp_path / "nowhere.git", missing_ok=True)
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(RemoteError, match="need git"):
        here.push(remote)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "ext::sh -c hunter2",
        "--upload-pack=hunter2",
        "ssh://-oProxyCommand=hunter2/x",
        "s3://hunter2/x",
        "https://example.invalid/x\nhunter2",
        "https://me:hunter2/2@example.invalid/x",
        "https://example.invalid/x?token=hunter2",
        "ssh://me:hunter2@example.invalid/x",
        "me:hunter2@example.invalid:x",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInputError) as error:
        parse(url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://me:p@ss@example.invalid:8443/x.git/", "https://me@example.invalid:8443/x.git"),
        (f"https://{'t' * 40}:x-oauth-basic@example.invalid/x", "https://example.invalid/x"),
        ("git@example.invalid:team/x.git", "git@example.invalid:team/x.git"),
        ("ssh://git@[::1]:22/x", "ssh://git@[::1]:22/x"),
        ("file:///srv/a%20b.git", "/srv/a b.git"),
    ],
)
def test_what_is_remembered_of_a_url(url, kept):
    assert parse(url).url == kept


def test_https_is_refused_until_its_certificate_is_trusted(here, there, remote, home, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    certificate = self_signed(home / "server.pem")
    save(here, "a")
    with http_server(remote.parent, certificate) as server:
        url = f"https://{USER}:{quote(PASSWORD, safe='')}@{server.host}/remote.git"
        with pytest.raises(RemoteError, match="GIT_SSL_CAINFO"):
            here.push(url)
        monkeypatch.setenv("GIT_SSL_CAINFO", str(certificate))
        monkeypatch.delenv("HOME")
        here.push(url)
        there.pull(url)
        with pytest.raises(RemoteError, match="not remembered"):
            there.pull()
    assert_same(here, there)


@pytest.mark.folder
def test_a_clone_goes_on_using_its_origins_password(here, there, server):
    save(here, "a")
    here.push(server.url)
    git(".", "clone", "--quiet", "--bare", server.url, there.store.path / "researcher.git")
    for step in ("b", "c"):
        save(there, step)
        assert there.push().sent == 1
