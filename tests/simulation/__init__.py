"""A deterministic simulation of the engine: one seed gives one history, and a referee holds it to the promises.

The Engine's commands, the runtime, the core, the loop executor and the store's SQL are the real ones.
Time, threads and the disk are simulated. Locks, sockets, DAG files and processes play no part.
"""
