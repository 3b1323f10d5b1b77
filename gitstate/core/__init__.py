"""One agent's reads and writes as transactions, below the public `Agent` and `Store`."""
