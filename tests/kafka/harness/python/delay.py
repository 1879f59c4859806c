"""delay.py DEVICE MILLISECONDS: makes a TUN device, and hands each packet that is routed to it back that much later."""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001


def main() -> None:
    device, delay = os.open("/dev/net/tun", os.O_RDWR), int(sys.argv[2]) / 1000
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", sys.argv[1].encode(), IFF_TUN_WITHOUT_HEADER))
    print("ready", flush=True)
    held: deque[tuple[float, bytes]] = deque()
    while True:
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        readable = select.select([device, sys.stdin], [], [], patience)[0]
        # Standard input closes however the harness dies.
        if sys.stdin in readable:
            return
        if readable:
            held.append((time.monotonic() + delay, os.read(device, 65536)))
        while held and held[0][0] <= time.monotonic():
            os.write(device, held.popleft()[1])


main()
