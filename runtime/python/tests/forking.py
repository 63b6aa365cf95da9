"""Runs part of a test in a forked child."""

import multiprocessing


def in_fork(work):
    """What `work` gives in a child that inherits everything, rather than unpickling it."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    assert child.exitcode == 0
    return result
