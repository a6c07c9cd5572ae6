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

# Each extension has one file of bindings, and these folders.
FOLDERS = {"core": ["os", "arena", "ipc", "batch"], "cache": ["cache"], "image": ["image"]}
# Portable pixel loops rely on the vectoriser, and a fused multiply-add would change last bits.
FLAGS = {"image": ["-O3", "-ffp-contract=off"]}


def extension(name: str) -> Pybind11Extension:
    sources = [file for folder in FOLDERS[name] for file in sorted(glob(f"csrc/{folder}/*.cc"))]
    return Pybind11Extension(
        f"feedline._{name}",
        [f"csrc/bindings/{name}.cc", *sources],
        depends=sorted(glob("csrc/**/*.h", recursive=True)),
        include_dirs=["csrc"],
        cxx_std=17,
        include_pybind11=False,
        extra_compile_args=[
            "-O2",
            *FLAGS.get(name, []),
            f"-isystem{numpy.get_include()}",
            f"-isystem{get_include()}",
            f"-isystem{DLPACK_INCLUDE}",
            *STRICT,
        ],
        extra_link_args=["-pthread", "-ldl"],
    )


ParallelCompile().install()
setup(ext_modules=[extension(name) for name in FOLDERS if glob(f"csrc/bindings/{name}.cc")])
