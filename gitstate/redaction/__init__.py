"""The secret gate and purge. See docs/secrets.md."""
