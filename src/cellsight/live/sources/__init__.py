"""Inputs that go on: each is read on a thread of its own, by the readers that files use."""
