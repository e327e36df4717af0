"""The servers that yoloserve is compared with. Each follows the docs of its framework."""
