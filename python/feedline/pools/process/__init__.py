"""Workers that are processes on this machine, and the shared memory that they write to."""
