"""A slow cable: `delay.py NEAR FAR SECONDS` makes two interfaces, and passes frames between them."""

import fcntl
import os
import select
import struct
import sys
from collections import deque
from time import monotonic

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def tap(name):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return fd


def relay(near, far, seconds):
    other, under_way = {near: far, far: near}, deque()
    while True:
        wait = max(under_way[0][0] - monotonic(), 0) if under_way else None
        for fd in select.select(list(other), [], [], wait)[0]:
            under_way.append((monotonic() + seconds, other[fd], os.read(fd, 2048)))
        while under_way and under_way[0][0] <= monotonic():
            try:
                os.write(*under_way.popleft()[1:])
            except OSError:  # the other interface is not up yet
                continue


if __name__ == "__main__":
    ends = tap(sys.argv[1]), tap(sys.argv[2])
    print(flush=True)
    relay(*ends, float(sys.argv[3]))
