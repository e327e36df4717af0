"""The memory and the latency of the server under its largest legal and illegal inputs."""
