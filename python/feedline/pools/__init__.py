"""The kinds of worker. Each is a class that meets `protocol.Pool`."""
