"""Communication between the worker processes and the engine process."""
