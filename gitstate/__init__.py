"""A git-backed, versioned state store for AI agents."""
