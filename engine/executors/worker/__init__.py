"""The worker: a process that stands between an engine and the processes that it forks, and outlives that engine.

    engine -> worker -> launcher -> a process that has loaded a DAG file -> an attempt

It holds each attempt's socket and output, so the attempt does not notice when one engine gives way to the next.
The same worker runs beside the engine and on a Dask worker's machine.

    engine's side   client (any worker), local (one on this machine)
    worker's side   boot (its start), server (its life), held (its jobs), forks (their processes)
    both            protocol (messages), folder (its socket, lock and kept outcomes)
"""
