"""Verifies the correctness and speed of serving on a GPU, in one command."""
