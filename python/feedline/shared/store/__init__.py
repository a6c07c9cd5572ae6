"""The one cache behind both faces: its memory, and how processes come to share it."""
