"""NGAP, NAS, PFCP and SBI messages, and their correlation into procedures."""

from cellsight.signalling.reading import read_procedures

__all__ = ["read_procedures"]
