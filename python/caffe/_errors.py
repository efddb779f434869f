"""What the library raises."""


class Error(RuntimeError):
    """The base of the library's errors. The message says where, what was found and needed."""


class NetError(Error):
    """A mistake in a net, or input that one of its layers cannot take."""


class SolverError(Error):
    """A setting of a solver is missing or wrong."""


class FileError(Error):
    """A file, database or prototxt is missing, damaged or cannot be written."""


class DeviceError(Error):
    """The GPU is missing or out of memory, or one of its libraries failed."""


class RankError(Error):
    """The ranks of a job cannot meet, do not agree on what to train, or have failed."""
