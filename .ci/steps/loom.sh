tests/loom/run
