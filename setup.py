"""Builds the C++ core. Everything else is declared in pyproject.toml."""

import os
from glob import glob
from importlib.metadata import distribution

import numpy
from pybind11 import get_include
from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

# Users' compilers may know warnings that ours does not, so only our own builds are strict.
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror"] if os.environ.get("FEEDLINE_STRICT") else []

# The header is found without importing tvm_ffi, which would load its native libraries.
DLPACK_INCLUDE = distribution("apache-tvm-ffi").locate_file("tvm_ffi/include")

ParallelCompile().install()
setup(
    ext_modules=[
        Pybind11Extension(
            "feedline._core",
            sorted(glob("csrc/**/*.cc", recursive=True)),
            depends=sorted(glob("csrc/**/*.h", recursive=True)),
            include_dirs=["csrc"],
            cxx_std=17,
            include_pybind11=False,
            extra_compile_args=[
                "-O2",
                f"-isystem{numpy.get_include()}",
                f"-isystem{get_include()}",
                f"-isystem{DLPACK_INCLUDE}",
                *STRICT,
            ],
            extra_link_args=["-pthread"],
        )
    ]
)
