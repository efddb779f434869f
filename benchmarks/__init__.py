"""Times Doppio beside its peers. See README.md."""

import os

os.environ.setdefault("GLOG_minloglevel", "2")  # Before anything imports caffe.
