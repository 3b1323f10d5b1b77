"""A whole run as one HTML page. See docs/viewer.md.

The page holds each checkpoint as a patch on its parent (`patches`), and the conversation as edits
to a list of messages (`conversations`) that are already read by `transcripts` and checked
(`faults`). So the scripts in `web/` know nothing of storage, or of any provider's format.
"""

from gitstate.viewer.page import Page, build_page

__all__ = ["Page", "build_page"]
