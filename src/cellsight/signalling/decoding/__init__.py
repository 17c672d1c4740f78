"""Bytes to the few fields that procedures are made of. Facts only: no state about subscribers."""
