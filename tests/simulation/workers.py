"""Simulated workers. The worker's own logic and both ends of its protocol are real; sockets and processes are not."""

import asyncio
import signal
from collections import deque

import msgspec

from tideloop.engine.executors.process.forkserver import TIDY_EXIT
from tideloop.engine.executors.process.frames import HEADER, decode, decode_order, frame
from tideloop.engine.executors.worker.client import WorkerClient
from tideloop.engine.executors.worker.protocol import Held
from tideloop.engine.executors.worker.server import Worker


class Socket:
    """One end of a pair. What was sent before a close still arrives, a little later."""

    def __init__(self, rng):
        self.on_data, self.on_close = bytearray.clear, lambda: None
        self.peer, self.is_open = None, True
        self._rng, self._coming, self._buffer = rng, deque(), bytearray()

    @classmethod
    def pair(cls, rng):
        one, other = cls(rng), cls(rng)
        one.peer, other.peer = other, one
        return one, other

    def send(self, data):
        if self.is_open:
            self.peer._coming.append(data)
            asyncio.get_running_loop().call_later(self._rng.choice((0, 0, 0.003, 0.1)), self.peer._read)

    def cut(self):
        """Its process dies."""
        self.send(None)
        self.is_open = False

    def drain(self):
        self._read()
        self._close()

    def _read(self):
        while self._coming and self.is_open:
            if (data := self._coming.popleft()) is None:
                self._close()
            else:
                self._buffer += data
                self.on_data(self._buffer)

    def _close(self):
        if self.is_open:
            self.cut()
            self.on_close()


class Process:
    """It acts out a generator, which yields seconds to sleep, a call to make, or a report as `[name, content]`."""

    def __init__(self, machine, owner):
        self._machine, self._owner = machine, owner
        self._script = self._timer = None

    def send(self, data):
        if self._script is None:
            self._script = self._machine.world.script(decode_order(data[HEADER.size :]))
            self._go_on(0.001, None)
        else:
            self._go_on(0, decode(data[HEADER.size :]))

    def signal(self, signum):
        delay = 0 if signum == signal.SIGKILL else self._machine.world.rng.choice((0, 0.5))
        asyncio.get_running_loop().call_later(delay, self.exit, -signum)

    def exit(self, code, is_reported=True):
        if self in self._machine.processes:
            self._machine.processes.remove(self)
            if self._script is not None:
                self._timer.cancel()
                self._script.close()
            if is_reported:
                self._owner.on_exit(code)

    def drain_output(self):
        pass

    def _go_on(self, seconds, answer):
        if self in self._machine.processes:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._step, answer)

    def _step(self, answer):
        try:
            step = self._script.send(answer)
        except StopIteration:
            self.exit(TIDY_EXIT)
            return
        if isinstance(step, int | float):
            self._go_on(step, None)
            return
        if isinstance(step, list):
            self._go_on(self._machine.world.rng.choice((0, 0.05)), None)
        self._owner.on_data(bytearray(frame(step)))


class Machine:
    """One worker with all that is around it: it is also the worker's launcher, and its folder."""

    is_usable, parked = True, ()

    def __init__(self, world, settings):
        self.world, self.name = world, f"worker{world.counts['worker']}"
        world.say("worker")
        self.processes, self.kept, self.is_alive, self.is_closed = [], {}, True, False
        self.channel, self._link = Socket.pair(world.rng)[0], None
        self._worker = Worker(settings, self, self._kill_all, self, is_leased=False)
        self._worker.done.add_done_callback(self._exit)
        asyncio.get_running_loop().call_soon(self.on_start)

    def connect(self):
        ours, self._link = Socket.pair(self.world.rng)
        self._worker.attach(self._link)
        return ours

    def kill(self):
        self.is_alive = False
        self._worker.done.cancel()
        self._kill_all(is_reported=False)
        if self._link is not None:
            self._link.cut()

    def fork(self, owner):
        self.processes.append(Process(self, owner))
        return self.processes[-1]

    def died(self):
        pass

    def keep(self, held):
        if self.is_alive:
            self.kept[held.job] = msgspec.msgpack.encode(held)
        return True

    def discard(self, job):
        self.kept.pop(job)

    def _kill_all(self, is_reported=True):
        for process in list(self.processes):
            process.exit(None, is_reported)

    def _exit(self, done):
        if not done.cancelled():
            self.is_alive, self.is_closed = False, done.result()
            self._link.cut()
            if self.is_closed and not self.kept:
                self.world.machines.remove(self)


class Client(WorkerClient):
    def __init__(self, machine, committed):
        super().__init__(machine.name, committed)
        self._machine, self._socket = machine, None

    def reach(self):
        if not self._machine.is_alive:
            self._mourn()
            return
        self._socket = self._machine.connect()
        self._socket.on_data = self.open_link(self._socket.send).on_data
        self._socket.on_close = self._mourn

    def hang_up(self):
        if self._socket is not None:
            self._socket.cut()

    def remove_record(self):
        if self._machine in self._machine.world.machines:
            self._machine.world.machines.remove(self._machine)

    def _mourn(self):
        self.why_lost = "it was killed"
        if not self.is_heard.is_set():
            kept = [msgspec.msgpack.decode(data, type=Held) for data in self._machine.kept.values()]
            self.hear_of(kept, self._machine.is_closed)
        self.lose("was lost with its worker")
