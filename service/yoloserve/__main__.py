"""`python -m yoloserve`, which is also how `torchrun` starts it."""

from yoloserve.cli import main

main()
