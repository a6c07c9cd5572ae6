"""Reports about image files."""


def undecodable(path: object) -> str:
    """A note for the decoder's own error, which often does not name the file."""
    return f"The image file was {path}"
