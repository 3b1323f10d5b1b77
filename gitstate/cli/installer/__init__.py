"""Installs and removes the ready-made hooks, for `gitstate hooks`. See docs/hooks.md."""
