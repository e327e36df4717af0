"""The protocol-independent service: models, admission control and the detection call."""
