import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

from tests.remotes.support import every_byte

TABLES = (
    "agents",
    "updates",
    "packs",
    "side_files",
    "terms",
    "callers",
    "removals",
    "events",
    "records",
)


def table(url, name):
    return f"{url.rpartition('schema=')[2]}.{name}"


def every_row(server, url):
    """All that the tables hold, with records decompressed and packs unpacked by stock git."""
    found = [repr(server.sql(f"SELECT * FROM {table(url, name)}")).encode() for name in TABLES]
    found += [
        zstandard.decompress(record)
        for (record,) in server.sql(f"SELECT record FROM {table(url, 'updates')}")
    ]
    blocks = table(url, "packs")
    packs = f"SELECT string_agg(block, '' ORDER BY number) FROM {blocks} GROUP BY agent, stem"
    with TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "-q", "--bare", f"{folder}/all.git"], check=True)
        for (content,) in server.sql(packs):
            unpack = ["git", "--git-dir", f"{folder}/all.git", "unpack-objects", "-q"]
            subprocess.run(unpack, input=content[content.index(b"PACK\0\0\0\2") :], check=True)
        return b"\n".join([*found, every_byte(Path(folder))])


def history(agent):
    """Everything that must be the same on every machine."""
    return [(each, agent.load(each).memory) for each in agent.log(all=True)], agent.effects()
