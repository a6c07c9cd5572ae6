"""Reports about batched and concurrent fetching."""
