import json
import sys

import pytest

from gitstate import ConflictError
from gitstate.cli.installer import settings
from tests.support import invoke

THEIRS = {
    "env": {"API_KEY": "hunter2", "NAME": "Zoë"},
    "hooks": {
        "Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "gitstate events"}]}],
        "Notification": [],
        "FromTheFuture": {"shape": "unknown"},
    },
    "cleanupPeriodDays": 123456789012345678901234567890,
}


@pytest.fixture
def file(home):
    (home / ".claude").mkdir()
    return home / ".claude" / "settings.json"


def hooks(action, *options):
    result = invoke("hooks", action, "claude-code", "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def listed(*options):
    found = json.loads(invoke("hooks", "list", "--json", *options).stdout)[0]
    return found["installed"], found["problem"]


@pytest.mark.parametrize(
    "original",
    [
        json.dumps(THEIRS, indent=2, ensure_ascii=False) + "\n",
        "\ufeff" + json.dumps(THEIRS, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
        '{\n    "half": "\\ud83d"\n}\n',
    ],
)
def test_install_twice_and_uninstall_give_back_the_same_bytes(file, original):
    file.write_bytes(original.encode())
    report = hooks("install")
    installed = file.read_bytes()
    assert (report["changed"], report["path"], listed()) == (True, str(file), (True, None))
    assert "hunter2" not in str(report)
    assert sum('"args"' in line for line in report["diff"] if line[0] == "+") == 5

    assert (hooks("install")["changed"], file.read_bytes()) == (False, installed)
    assert hooks("uninstall")["changed"]
    assert (file.read_bytes(), listed()) == (original.encode(), (False, None))
    assert not hooks("uninstall")["changed"]


def test_the_users_edits_around_ours_are_kept(file, tmp_path):
    hooks("install")
    edited, theirs = json.loads(file.read_text()), {"type": "command", "command": "say done"}
    edited["hooks"]["Stop"][0]["hooks"][0]["timeout"] = 99
    edited["hooks"]["Stop"][0]["hooks"].append(theirs)
    del edited["hooks"]["PreCompact"]
    file.write_text(json.dumps(edited))
    assert "missing from PreCompact" in listed()[1]

    hooks("install", "--dir", tmp_path / "elsewhere")
    [group] = json.loads(file.read_text())["hooks"]["Stop"]
    ours, kept = group["hooks"]
    assert ("elsewhere" in ours["args"][-1], ours["timeout"], kept) == (True, 99, theirs)
    assert listed() == (True, None)
    hooks("uninstall")
    assert json.loads(file.read_text()) == {"hooks": {"Stop": [{"hooks": [theirs]}]}}


@pytest.mark.parametrize(
    "content",
    [
        b'{"a": 1,}',
        b"// note\n{}",
        b"[]",
        b'{"hooks": []}',
        b'{"a":1,"a":2}',
        b'{"a":1e999}',
        b"\xff",
    ],
)
def test_settings_that_cannot_be_written_back_are_refused(file, content):
    file.write_bytes(content)
    for action in ("install", "uninstall"):
        result = invoke("hooks", action, "claude-code")
        assert (result.exit_code, file.read_bytes()) == (3, content)
        assert f"{file} was left as it is" in result.stderr
    assert "Correct it" in listed()[1]


def test_only_a_real_install_creates_anything(home):
    shown = invoke("hooks", "install", "claude-code", "--dry-run").stdout
    assert '+    "PreCompact": [' in shown
    assert not hooks("uninstall")["changed"]
    assert listed() == (False, None)
    assert list(home.iterdir()) == []


def test_the_file_is_chosen_by_the_option_and_then_by_the_hosts_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "config"))
    hooks("install", "--settings", tmp_path / "local.json")
    assert (listed("--settings", tmp_path / "local.json")[0], listed()[0]) == (True, False)
    assert hooks("install")["path"] == str(tmp_path / "config" / "settings.json")


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_a_link_stays_a_link_and_the_mode_stays(file, tmp_path):
    target = tmp_path / "dotfile.json"
    target.write_text('{"disableAllHooks": true}')
    target.chmod(0o640)
    file.symlink_to(target)
    hooks("install")
    assert (file.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert "disableAllHooks" in listed()[1]


def test_a_change_that_the_host_makes_meanwhile_is_not_overwritten(file):
    file.write_text("{}")
    edit = settings.plan_install(file, None)
    file.write_text('{"model": "new"}')
    with pytest.raises(ConflictError):
        edit.apply()
    assert file.read_text() == '{"model": "new"}'
