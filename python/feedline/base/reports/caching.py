"""Reports about the shared cache."""
