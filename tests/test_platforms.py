"""Old Paddles, Pythons built on an old glibc, and kernels that lack a call."""

import fcntl
import os
import subprocess

import paddle
import pytest

from paddle_ext._versions import require_supported_paddle
from paddle_ext.io import DataLoader, SharedList
from support.data import values
from support.scripts import python, run


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", "import paddle_ext.io"],
        ["-c", "import paddle_ext; paddle_ext.install()"],
        ["-m", "paddle_ext", "run", "train.py"],
        ["-m", "paddle_ext", "doctor", "train.py:loader"],
    ],
    ids=["io", "install", "run", "doctor"],
)
def test_every_way_in_refuses_paddle_2(tmp_path, arguments):
    (tmp_path / "paddle.py").write_text("__version__ = '2.6.2'")
    (tmp_path / "train.py").write_text("import paddle")
    lines = python(*arguments, cwd=tmp_path, expect=1).stderr.splitlines()
    ending = " ".join(lines[-3:])  # the doctor adds that it has found no loader
    assert "2.6.2" in ending and "3.0 to 3.3" in ending and "own package index" in ending


@pytest.mark.parametrize("version", ["0.0.0", "3.0.0-rc1", "3.4.0.dev20260101", "10.0.0"])
def test_source_builds_and_newer_paddles_pass(monkeypatch, version):
    monkeypatch.setattr(paddle, "__version__", version)
    require_supported_paddle()


def test_a_python_without_memory_files_or_seals(monkeypatch):
    for module in (os, fcntl):
        for name in dir(module):
            if name.startswith(("memfd_", "MFD_")) or "_SEAL" in name:
                monkeypatch.delattr(module, name)
    assert values(DataLoader(SharedList(range(8)), num_workers=2)) == list(range(8))


def test_the_core_leaves_closed_standard_streams_closed():
    source = """if True:
        import os
        from feedline import _core
        os.closerange(0, 3)
        memory = _core.memory_file("paddle_ext-test")
        os._exit(min(memory, _core.Lane(memory).fileno()) < 3)
    """
    python("-c", source)


# gVisor has no MADV_REMOVE, and some of its releases cannot punch holes either.
REFUSALS = """
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int madvise(void* start, size_t size, int advice) {
  return advice == MADV_REMOVE ? (errno = ENOSYS, -1) : syscall(SYS_madvise, start, size, advice);
}
#if !HOLES
int fallocate(int fd, int mode, off_t offset, off_t size) {
  return mode ? (errno = ENOTSUP, -1) : syscall(SYS_fallocate, fd, mode, offset, size);
}
int fallocate64(int, int, off_t, off_t) __attribute__((alias("fallocate")));
#endif
"""


@pytest.mark.parametrize("holes", [1, 0])
def test_pages_are_given_back_without_madv_remove(tmp_path, holes):
    shim = tmp_path / "refusals.so"
    compiler = ["gcc", "-xc", "-", f"-DHOLES={holes}", "-shared", "-fPIC", "-o", shim]
    subprocess.run(compiler, input=REFUSALS, text=True, check=True)
    source = f"""
        from support.data import Samples, values
        from support.leftovers import descriptors
        def lanes():
            return [int(fd) for fd, name in descriptors() if "paddle_ext-arena" in name]
        def megabytes():
            return sum(os.fstat(fd).st_blocks for fd in lanes()) >> 11
        loader = DataLoader(Samples(lambda i: np.full(1 << 18, i, np.int32), 100), num_workers=1)
        kept = list(loader)
        assert megabytes() >= 100
        del kept
        assert megabytes() < 20
        kept = list(loader)
        del loader
        assert megabytes() >= 100
        kept = [kept[-1 if {holes} else 0]]
        assert megabytes() < 3 and values(kept) == [99 if {holes} else 0]
        del kept
        assert not lanes()
    """
    run(source, LD_PRELOAD=str(shim))
