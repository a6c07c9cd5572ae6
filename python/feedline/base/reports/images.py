"""Reports about image files."""


def undecodable(path: object) -> str:
    return f"The image file was {path}"
