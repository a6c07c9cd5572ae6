"""The commands of `python -m paddle_ext`."""
