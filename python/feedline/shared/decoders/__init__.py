"""Leads the decoding of OpenCV and Pillow through the image cache."""
