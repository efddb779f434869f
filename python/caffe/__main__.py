"""`python -m caffe COMMAND` runs those commands of the `caffe` program that are in Python."""

import os
import sys

from ._commands import main

if __name__ == "__main__":
    # `python -m` and an empty entry both add the working folder, which may be a stranger's model.
    entries = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    if os.getcwd() not in map(os.path.abspath, entries):
        sys.path[:] = [folder for folder in sys.path if folder != os.getcwd()]
    main(sys.argv[1:])
