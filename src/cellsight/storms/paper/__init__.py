"""The signalling paper's method, as `docs/storms-paper.md` reads it: a row a subscriber-minute."""
