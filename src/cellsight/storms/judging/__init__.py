"""The network-wide half of the detector: scored rows in, cases opened and closed.

Nothing here depends on where batches are cut. Each decision is made at a row or at a moment of
event time, from what came before it. All state is in dataclasses that a snapshot can hold.
"""
