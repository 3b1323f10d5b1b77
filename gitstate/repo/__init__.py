"""One agent's git repository: the only code that imports dulwich or changes its files.

`docs/storage-format.md` describes the files, and `docs/safety.md` the order of writes.
"""
