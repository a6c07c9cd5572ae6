"""Data that users keep in shared memory, for all workers to read."""
