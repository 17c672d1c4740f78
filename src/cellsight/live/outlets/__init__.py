"""What becomes of stored alerts: they are sent on, and answered. See docs/alerts.md."""

from cellsight.live.outlets.outlets import Outlets

__all__ = ["Outlets"]
