"""The loader's own exceptions. Their wording is in `reports`."""


class LoaderError(RuntimeError):
    """Loading failed, and no exception of the user's own can say how."""


class WorkerCrashed(LoaderError):
    """A worker was killed by a signal, or exited."""


class WorkerTimeout(LoaderError):
    """No batch came within `timeout` seconds."""


class SharedMemoryExhausted(LoaderError):
    """A batch does not fit in shared memory, even with nothing prefetched."""
