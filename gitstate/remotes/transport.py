"""Talking to a remote through stock git, and so with the user's credentials and settings."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gitstate._util import shell
from gitstate._util.progress import Progress
from gitstate.errors import InvalidInputError, RemoteError
from gitstate.remotes import process
from gitstate.remotes.address import Address, parse
from gitstate.repo.quarantine import Quarantine, Settings

NEW_REMOTE = "git init --bare -b main --object-format=sha1"
"""Git can be set to make SHA-256 repositories, which can't hold an agent's objects."""

_NAME = "gitstate-remote"
_USE_SHA1 = f"gitstate needs a SHA-1 remote. Make one on the host, or with `{NEW_REMOTE}`."
_SETTINGS = (
    ("protocol.ext.allow", "never"),
    ("core.hooksPath", os.devnull),
    ("core.alternateRefsPrefixes", "refs/heads/"),
    ("fetch.fsckObjects", "true"),
    ("fetch.unpackLimit", "1"),
    ("fetch.writeCommitGraph", "false"),
    ("maintenance.auto", "false"),
)
# Set inside a git hook, they would point git at the repository that ran the hook.
_INHERITED_PLACES = re.compile(
    r"GIT_(?:DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|NAMESPACE|QUARANTINE_PATH|SHALLOW_FILE|GRAFT_FILE"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|CONFIG)"
)
# A password in the URL reaches git through the environment, never a command line or a file.
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$GITSTATE_USER" "$GITSTATE_PASSWORD"; }; f'

_LISTED = re.compile(r"^([0-9a-f]+)\t(refs/\S+)$", re.MULTILINE)
_PROGRESS = re.compile(r"(?:remote: )?((?:[A-Z][a-z]+ [a-z]+: +\d|Total \d|Delta compression).*)")
_RACE = re.compile(
    r"\[rejected\] \((?:stale|fetch first|non-fast|already)|cannot lock ref|incorrect old value"
    r"|reference already exists"
)
_NEXT_STEPS = (
    (
        r"support this repository's hash algorithm|mismatched (?:algorithms|object format)",
        f"The remote is a SHA-256 repository, and {_USE_SHA1}",
    ),
    (
        r"Authentication failed|could not read (?:Username|Password)|Permission denied \(|: 40[13]",
        "Check the credentials that git has for this host: `git ls-remote` must work on the URL.",
    ),
    (
        r"(?i)certificate",
        "If you trust this server, give git its certificate with http.sslCAInfo or GIT_SSL_CAINFO.",
    ),
    (r"No user exists for uid", "OpenSSH needs this user id in /etc/passwd. Or use HTTPS."),
    (r"dubious ownership", "If you trust the remote's owner, run that command and try again."),
    (r"Host key verification", "Connect once with ssh to check and accept the host's key."),
    (
        r"not appear to be a git repo|[Rr]epository .*not found",
        f"Check the URL. A new remote is made on the host, or with `{NEW_REMOTE}`.",
    ),
    (r"No space left|[Qq]uota|exceeds maximum", "Make room, or prune, and try again."),
    (r"not support --atomic", "Use a server with git 2.4 or later."),
    (r"\.lock': File exists", "If nothing else is pushing, remove that lock file on the remote."),
    (r"remote rejected", "Change the rule that refused it, or use another remote."),
)


class RaceError(RemoteError):
    """Something moved between a look and a write, so another try may succeed."""


@dataclass(frozen=True)
class Remote:
    address: Address
    timeout: float
    progress: Progress
    interactive: bool

    @classmethod
    def at(
        cls, timeout: float, progress: Progress | None, interactive: bool
    ) -> Callable[[str | os.PathLike[str]], "Remote"]:
        """Makes remotes with these settings, given their URLs."""
        return lambda url: cls(parse(url), timeout, progress or (lambda line: None), interactive)

    def __post_init__(self) -> None:
        if not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise InvalidInputError(f"timeout is {self.timeout!r}. Give some seconds, as in 60.")

    @property
    def url(self) -> str:
        return self.address.url

    def list_refs(self, quarantine: Quarantine) -> dict[str, bytes]:
        listing = self._git(quarantine, "read", ["ls-remote", "--refs"])
        found = {name: bytes.fromhex(id) for id, name in _LISTED.findall(listing)}
        if any(len(id) != 20 for id in found.values()):
            raise RemoteError(f"{self.url} is a SHA-256 repository, and {_USE_SHA1}")
        return found

    def fetch(self, quarantine: Quarantine, patterns: Iterable[str]) -> dict[str, bytes]:
        """Gives the refs as they were when fetched."""
        refspecs = [(f"remote.{_NAME}.fetch", f"+{pattern}:{pattern}") for pattern in patterns]
        flags = ["--progress", "--no-tags", "--no-recurse-submodules", "--update-head-ok"]
        self._git(quarantine, "fetch from", ["fetch", *flags], refspecs)
        return quarantine.refs()

    def push(
        self,
        quarantine: Quarantine,
        listed: Mapping[str, bytes],
        updates: Mapping[str, bytes | None],
    ) -> None:
        """Makes every update or none, provided that each ref is still as it was `listed`.

        The values go in the quarantine's refs. On the command line they would be too many, and
        git takes quadratic time over as many refspecs.
        """
        new = {f"refs/outgoing/{ref[5:]}": id for ref, id in updates.items() if id}
        expected = {f"refs/expected/{ref[5:]}": listed[ref] for ref in updates if ref in listed}
        quarantine.set_refs(new | expected)
        refspecs = [
            (f"remote.{_NAME}.fetch", "+refs/*:refs/expected/*"),
            (f"remote.{_NAME}.push", "refs/outgoing/*:refs/*"),
            *((f"remote.{_NAME}.push", f":{ref}") for ref, id in updates.items() if not id),
        ]
        flags = ["--progress", "--porcelain", "--atomic", "--force-with-lease", "--no-verify"]
        flags += ["--no-follow-tags", "--recurse-submodules=no"]
        self._git(quarantine, "push to", ["push", *flags], refspecs)

    def _git(
        self, quarantine: Quarantine, action: str, arguments: list[str], settings: Settings = ()
    ) -> str:
        quarantine.configure([*_SETTINGS, (f"remote.{_NAME}.url", self.url), *settings])
        command = [
            "git",
            "--git-dir",
            quarantine.disk.root,
            *self._credentials(),
            *arguments,
            _NAME,
        ]
        self.progress("")
        try:
            finished = process.run(
                command,
                self._environment(),
                patience=self.timeout,
                may_ask=self.interactive,
                on_line=self._is_message,
            )
        except (FileNotFoundError, NotADirectoryError):
            raise RemoteError(
                "Push and pull need git, and it is not on PATH. Install it."
            ) from None
        output = finished.output.decode(errors="replace")
        if finished.status != 0:
            raise self._failure(action, finished.status, finished.messages, output)
        return output

    def _credentials(self) -> list[str]:
        if self.address.password is None:
            return []
        # The empty helper turns off the user's own, which would write the password down.
        return [
            "-c",
            "credential.helper=",
            "-c",
            f"credential.{self.address.site}.helper={_HELPER}",
        ]

    def _environment(self) -> Mapping[str, str]:
        kept = {
            key: text for key, text in os.environ.items() if not _INHERITED_PLACES.fullmatch(key)
        }
        kept |= {"LC_ALL": "C", "LANGUAGE": "C"}
        if not self.interactive:
            kept |= {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never"}
        if self.address.password is not None:
            kept |= {"GITSTATE_USER": self.address.user, "GITSTATE_PASSWORD": self.address.password}
        return kept

    def _is_message(self, line: str) -> bool:
        if progress := _PROGRESS.fullmatch(line):
            self.progress(self.address.without_secrets(progress[1]))
        return not (progress or line.startswith(("hint:", "error: failed to push some")))

    def _failure(
        self, action: str, status: int | None, messages: list[str], output: str
    ) -> RemoteError:
        start = f"Could not {action} {self.url}"
        if status is None:
            return RemoteError(
                f"{start}: nothing was heard for {self.timeout:g} s. Try again, or wait longer "
                "with --timeout."
            )
        refused = [row.split("\t") for row in output.splitlines() if row.startswith("!\t")]
        causes = [row for row in refused if "atomic push fail" not in row[-1]] or refused
        lines = [*messages, *(f"{row[1].rpartition(':')[2]} {row[-1]}" for row in causes[:3])]
        said = self.address.without_secrets("\n".join(dict.fromkeys(lines)))
        steps = (step for pattern, step in _NEXT_STEPS if re.search(pattern, said))
        step = next(steps, "Check the connection and the remote, and try again.")
        if self.address.password is None and "could not read" in said:
            step += " A password that was given in the URL is not remembered: give the URL again."
        if self.address.is_folder and not os.path.lexists(self.url):
            make = f"{NEW_REMOTE} {shell.quote(self.url)}"
            return RemoteError(f"{start}: there is no such folder. To make a remote there: {make}")
        shown = [_printable(line[:300]) for line in said.splitlines()[:12]]
        quoted = "".join(f"\n  {line}" for line in shown or [f"it ended with status {status}"])
        kind = RaceError if _RACE.search(said) else RemoteError
        return kind(f"{start}. git said:{quoted}\n{step}")


def _printable(line: str) -> str:
    return line if line.isprintable() else ascii(line)[1:-1]
