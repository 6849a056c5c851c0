"""The messages between the engine and its child processes: length-prefixed MessagePack on a socket."""

import os
import struct
from typing import Any

import msgspec

from ...model.records import Order

HEADER = struct.Struct("!I")
encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder().decode
decode_order = msgspec.msgpack.Decoder(Order | None).decode

# To a fork server, and back. These have a fixed size, so that descriptors stay with their message.
ORDER = struct.Struct("!iq")
"""A job's number, and 0 to fork it or else the signal to send it. Back comes its exit code.

Job 0 is the launcher itself, which says hello.
"""


def frame(message: Any) -> bytes:
    body = encode(message)
    return HEADER.pack(len(body)) + body


def receive(descriptor: int) -> bytes:
    """Block until a whole frame is there. The other side sends one at a time."""
    data = os.read(descriptor, 4096)
    if len(data) >= HEADER.size and len(data) == HEADER.size + HEADER.unpack_from(data)[0]:
        return data[HEADER.size :]
    whole = bytearray(data)
    while data and (len(whole) < HEADER.size or len(whole) < HEADER.size + HEADER.unpack_from(whole)[0]):
        whole += (data := os.read(descriptor, 1 << 20))
    if not data:
        os._exit(1)  # the engine is gone, and nobody wants this work any more
    return bytes(whole[HEADER.size :])


def send(descriptor: int, message: Any) -> None:
    data = frame(message)
    try:
        sent = os.write(descriptor, data)
        while sent < len(data):
            sent += os.write(descriptor, memoryview(data)[sent:])
    except OSError:
        os._exit(1)
