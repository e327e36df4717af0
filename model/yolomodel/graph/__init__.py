"""ONNX rewrites that derive an engine's graph from the graph in a model file.

Graphs are large, so every function modifies its argument in place.
"""
