"""Read-only questions about checkpoints."""
