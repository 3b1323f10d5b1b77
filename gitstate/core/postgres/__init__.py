"""A store whose truth is in PostgreSQL. See docs/internals/postgres.md."""
