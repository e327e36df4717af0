"""Anchor statistics and per-box diagnosis, built on the functions of training and decoding."""
