"""Images to test with, and an exact comparison of what two pipelines do."""

import io
import random
import re
import warnings

import numpy as np
import paddle
from PIL import Image

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def described(value):
    if isinstance(value, tuple | list):
        return type(value), [described(each) for each in value]
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.info, value.tobytes()
    if isinstance(value, paddle.Tensor):
        return "Tensor", value.stop_gradient, str(value.place), described(value.numpy())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return value


def outcome(function, argument, seed=0):
    """The result or the error, the warnings, and where the generators stand afterwards."""
    random.seed(seed)
    np.random.seed(seed)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = described(function(argument))
        except Exception as error:
            result = type(error), re.sub("0x[0-9a-f]+", "", str(error))
    return result, {str(each.message) for each in warned}, random.random(), np.random.rand()


def failed(outcome):
    kind = outcome[0][0]
    return isinstance(kind, type) and issubclass(kind, Exception)
