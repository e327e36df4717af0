"""The CPU time of the engine process per image, in front of a simulated accelerator."""
