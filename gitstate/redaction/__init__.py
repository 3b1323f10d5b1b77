"""The secret gate and purge. See docs/remotes.md."""
