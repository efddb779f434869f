"""`python -m caffe COMMAND`, to which the `caffe` program hands the commands written in Python."""

import sys

from ._commands import main

if __name__ == "__main__":
    main(sys.argv[1:])
