"""Puts the web files and a run into one page, which may run its own script and nothing else."""

import gzip
import hashlib
import html
import json
import re
from base64 import b64encode
from importlib.resources import files

from gitstate.history.queries import AgentQueries
from gitstate.viewer.run import Progress, read_run

_STYLES = ("theme", "layout", "finder", "narrow", "timeline", "values", "conversation")
_ESCAPES = {"html": "&#x%x;", "css": "\\%x ", "js": "\\u%04x"}
_LAYOUT = re.compile(r"^ *(//.*|/\*.*\*/)?\n|^ +", re.MULTILINE)
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function\*?|const|class) (\w+))", re.MULTILINE)


class Page(str):
    """The HTML of a page. A notebook shows it in a frame."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<HTML page of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        # Without `allow-same-origin`, the frame can't reach the notebook or its kernel.
        return (
            '<iframe sandbox="allow-scripts" allow="clipboard-write" title="gitstate" '
            'style="width: 100%; height: 640px; border: 1px solid #8884; box-sizing: border-box" '
            f'srcdoc="{html.escape(self)}"></iframe>'
        )


def build_page(
    agent: AgentQueries,
    *,
    check_every_step: bool = False,
    progress: Progress = lambda detail: None,
) -> Page:
    """The HTML of a page that shows every checkpoint of the agent."""
    run = json.dumps(read_run(agent, check_every_step, progress), separators=(",", ":"))
    progress("writing the page")
    style = "".join(_read(f"{name}.css") for name in _STYLES)
    script = "const modules = {};\n" + _linked("main.js", set())
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # As base64, no stored text is ever seen by the HTML parser.
    data = b64encode(gzip.compress(run.encode(), compresslevel=6, mtime=0)).decode()
    slots = {
        "policy": f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        "style": f"<style>{style}</style>",
        "run": f'<script id="run" type="application/octet-stream">{data}</script>',
        "script": f'<script type="module">{script}</script>',
    }
    return Page(re.sub(r"<!-- (\w+) -->", lambda slot: slots[slot[1]], _read("page.html")))


def _linked(name: str, done: set[str]) -> str:
    """The code of a module and its imports, in dependency order, each in its own scope.

    A page with no other files can't import, so named imports and exports become plain code.
    """
    if name in done:
        return ""
    done.add(name)
    source = _read(name)
    needed = "".join(_linked(other, done) for _, other in _IMPORT.findall(source))
    exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
    body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
    return f'{needed}modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'


def _read(name: str) -> str:
    """A web file less indentation and lines of comment, in ASCII so that any encoding will do."""
    source = (files("gitstate.viewer") / "web" / name).read_text(encoding="utf-8")
    source = _LAYOUT.sub("", source)
    escape = _ESCAPES[name.rpartition(".")[2]]
    return re.sub(r"[^\0-\x7f]", lambda found: escape % ord(found[0]), source)


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
