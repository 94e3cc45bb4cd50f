"""The HTTP API, its web page, its client and the command line."""

import os
import sys
from pathlib import Path

# Python prefers an installed package to a user's folder with no __init__.py. Keep that folder's modules in reach.
_namesakes = (Path(entry, __name__) for entry in sys.path)
__path__ += [str(path) for path in _namesakes if os.access(path, os.X_OK) and not any(path.glob("__init__.py"))]
