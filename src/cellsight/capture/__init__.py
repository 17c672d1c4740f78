"""Packets to SCTP messages, UDP datagrams and HTTP messages. Knows nothing of 5G."""
