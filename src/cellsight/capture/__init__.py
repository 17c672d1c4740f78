"""Packets to SCTP messages, UDP datagrams and HTTP messages. Knows nothing of 5G."""

from cellsight.capture.packets import is_capture

__all__ = ["is_capture"]
