"""The memory behind `image_cache` and `shared_cache`, and how processes come to share it."""
