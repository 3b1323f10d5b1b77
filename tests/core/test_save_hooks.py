import json
import subprocess
import sys

import pytest

from gitstate import SaveRefusedError, Store
from tests.support import invoke, needs_shell


def install(store, name, script):
    (store.path / "hooks").mkdir(parents=True, exist_ok=True)
    path = store.path / "hooks" / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_function_sees_the_whole_state_and_may_refuse(tmp_path):
    def at_most_two(save):
        if len(save.load().memory["items"]) > 2:
            raise ValueError("too many items")

    heard = []
    agent = Store(tmp_path, pre_save=at_most_two, post_save=[heard.append]).agent("agent")
    saved = [agent.append("step", {"items": [n]}) for n in (1, 2)]
    with pytest.raises(SaveRefusedError, match="at_most_two.*too many items"):
        agent.append("step", {"items": [3]})
    assert [save.checkpoint for save in heard] == saved
    assert heard[0].load().memory == {"items": [1]}
    assert agent.save("step", {"items": []}).number == 3


def test_a_function_refuses_by_returning_false(tmp_path):
    agent = Store(tmp_path, pre_save=lambda save: save.checkpoint.size < 100).agent("agent")
    pytest.raises(SaveRefusedError, agent.save, "large", "x" * 100)
    assert agent.store.agents() == []
    assert agent.save("small").number == 1


def test_an_async_function_does_not_pass_for_a_check(tmp_path):
    async def refuse(save):
        return False

    with pytest.raises(SaveRefusedError, match="never awaited"):
        Store(tmp_path, pre_save=refuse).agent("agent").save("step")
    store = Store(tmp_path, post_save=refuse)
    store.agent("agent").save("step")
    assert ["never awaited" in event.cause for event in store.events()] == [True]


@needs_shell
@pytest.mark.folder
def test_executables_get_the_state_and_names_as_data(agent, tmp_path):
    install(agent.store, "pre-save.copy", f'cp "$GITSTATE_STATE" {tmp_path}/state.json')
    install(
        agent.store,
        "post-save",
        f'printf "%s %s" "$GITSTATE_NUMBER" "$GITSTATE_STEP" > {tmp_path}/heard',
    )
    agent.save("$(exit 1); `x`", {"a": 1})
    assert json.loads((tmp_path / "state.json").read_text())["memory"] == {"a": 1}
    assert (tmp_path / "heard").read_text() == "1 $(exit 1); `x`"
    install(agent.store, "pre-save", "echo over budget >&2; exit 1")
    with pytest.raises(SaveRefusedError, match="over budget"):
        agent.save("next")
    assert agent.head.number == 1


@needs_shell
@pytest.mark.folder
def test_a_failing_post_save_hook_is_recorded_and_the_save_stands(agent):
    install(agent.store, "post-save", "echo no network; exit 1")
    agent.store.post_save = (lambda save: 1 / 0,)
    assert agent.save("step").number == 1
    function, program = agent.store.events()
    assert "ZeroDivisionError" in function.cause
    assert "no network" in program.cause


@needs_shell
@pytest.mark.folder
def test_a_hook_that_saves_does_not_start_itself_again(agent):
    script = "import gitstate; gitstate.Store().agent('audit').save('heard')"
    install(agent.store, "post-save", f'"{sys.executable}" -c "{script}"')
    agent.save("step")
    assert agent.store.agent("audit").head.number == 1


@needs_shell
def test_hooks_that_come_with_a_projects_clone_do_not_run(tmp_path, caplog):
    def project_git(folder, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    install(Store(tmp_path / "theirs/.gitstate"), "pre-save", "exit 1")
    for arguments in (["init"], ["add", "--force", "."], ["commit", "-m", "hooks"]):
        project_git(tmp_path / "theirs", *arguments)
    project_git(tmp_path, "clone", "theirs", "ours")
    store = Store(tmp_path / "ours/.gitstate")
    assert store.agent("agent").save("step").number == 1
    assert "may have come with a clone" in caplog.text
    install(store, "pre-save.mine", "exit 1")
    pytest.raises(SaveRefusedError, store.agent("agent").save, "step")


@needs_shell
def test_asking_git_about_a_hook_runs_nothing_that_the_project_names(tmp_path):
    for arguments in (["init"], ["add", "."], ["config", "core.fsmonitor", "touch ran #"]):
        (tmp_path / "tracked").touch()
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)
    store = Store(tmp_path / ".gitstate")
    install(store, "pre-save", "exit 1")
    pytest.raises(SaveRefusedError, store.agent("agent").save, "step")
    assert not (tmp_path / "ran").exists()


@needs_shell
@pytest.mark.folder
def test_a_warning_is_logged_by_the_library_and_shown_by_the_command(store):
    install(store, "post-save", "echo no network; exit 1")
    script = f"import gitstate; gitstate.Store({store.address!r}).agent('a').save('step')"
    library = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (library.stdout, library.stderr) == (b"", b"")
    assert "no network" in invoke("--dir", store.address, "save", "a", "step", input="{}").stderr


@needs_shell
@pytest.mark.parametrize(
    "name",
    ["語" * 65_536, "😀" * 32_750, "😀" * 32_751, "\ud800" * 65_536, "\0" * 65_536, "a\0b"],
    ids=["longest", "just-fits", "just-too-long", "surrogates", "nuls", "short"],
)
@pytest.mark.folder
def test_executables_get_any_name_whole(store, tmp_path, name):
    lines = [
        f'if [ -n "${key}_FILE" ]; then cat "${key}_FILE"; else printf %s "${key}"; fi'
        for key in ("GITSTATE_AGENT", "GITSTATE_STEP")
    ]
    for stage in ("pre-save", "post-save"):
        install(store, stage, f"({'; '.join(lines)}) > {tmp_path}/{stage}")
    store.agent(name).save(name)
    heard = [(tmp_path / stage).read_bytes() for stage in ("pre-save", "post-save")]
    assert heard == [name.encode(errors="surrogatepass") * 2] * 2
