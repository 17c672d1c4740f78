"""NGAP, NAS, PFCP and SBI messages, and their correlation into procedures."""
