"""The README's loop, with the real SDK against a scripted server, killed and started again."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from gitstate import Store
from tests.support import ROOT

README = (ROOT / "README.md").read_text(encoding="utf-8")
CALLS = 3


def reply_to(messages):
    turn = len(messages) // 2
    call = {"type": "tool_use", "id": f"call_{turn}", "name": "list_folder", "input": {"path": "."}}
    return {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [call] if turn < CALLS else [{"type": "text", "text": "One script."}],
        "usage": {"input_tokens": 1, "output_tokens": 7},
    }


def test_the_loop_goes_on_after_a_kill():
    Path("agent.py").write_text(re.search(r'(?s)title="agent.py"\n(.*?)```', README)[1])
    requests, processes = [], []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            requests.append(messages)
            if len(requests) == CALLS:
                processes[0].kill()
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply_to(messages)).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none", "no_proxy": "127.0.0.1"}
        for _ in range(2):
            command = [sys.executable, "agent.py"]
            processes.append(
                subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE)
            )
            printed, _ = processes[-1].communicate(timeout=120)
        server.shutdown()

    assert [process.returncode for process in processes] == [-9, 0]
    assert printed == b"One script.\n"
    assert [len(messages) for messages in requests] == [1, 3, 5, 5, 7]
    assert requests[2] == requests[3]
    steps = [checkpoint.step for checkpoint in Store().agent("explorer").log()]
    assert steps == ["think", *["list-folder", "think"] * CALLS]


def test_ci_runs_the_test_command():
    (command,) = re.findall(r"(?m)^.*pytest.*$", README)
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")
