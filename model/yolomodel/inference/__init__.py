"""Inference without torch: `pipeline` has the stages of a request, and `scheduler` the batching."""
