"""A disk that is nearly full."""

import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def room_for(size):
    """Let no file grow beyond `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # An import would otherwise leave a stump of a .pyc behind, which breaks every later one.
    with patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
