"""Push, pull, the secret gate and purge. See docs/remotes.md."""
