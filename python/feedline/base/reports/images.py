"""Reports about image files."""
