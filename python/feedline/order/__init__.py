"""Which batch comes next, who loads it, and how far the epoch has come."""
