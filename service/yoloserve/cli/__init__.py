"""The `yoloserve` command. Each subcommand imports its dependencies lazily."""

import os

# OpenBLAS's thread pool ignores cgroup CPU quotas, and nothing here multiplies large matrices.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from yoloserve.cli.app import main

__all__ = ["main"]
