"""A working folder to and from git trees. It knows nothing of repositories or checkpoints.

A snapshot is `scanning` and then `snapshot`, and only reads. A restore is `planning` and then
`writing`. `docs/internals/files.md` gives the rules, and why.
"""
