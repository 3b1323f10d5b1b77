from tests.remotes.conftest import here, remote, there

__all__ = ["here", "remote", "there"]
