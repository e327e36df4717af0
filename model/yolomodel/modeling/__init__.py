"""Networks in PyTorch: an `Architecture` lists the layers, and a `Network` runs them."""
