"""Puts the ready-made hooks of `hooks/` in place, for `gitstate hooks`. See docs/hooks.md.

This file imports nothing, since every run of a hook loads it.
"""
