"""One agent's git repository: the only code that changes its files.

`docs/internals/storage-format.md` describes the files, and `docs/internals/write-order.md` the
order of writes. Start reading at `journal`, then `writer`.
"""
