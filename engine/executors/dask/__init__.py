"""The Dask executor: the process executor, with its worker process on the machine of a Dask worker.

Dask repeats tasks unasked, so a Dask task holds no user code. It only keeps a seat, for which the engine takes
the first claim. The Dask worker then relays the bytes between the engine and a worker process (`executors/worker/`).

    engine's side   cluster (books seats), remote (one worker), leases, shipping (what code is sent)
    worker's side   agent (the Dask tasks), session (one worker process)
    both            link (messages), code_sync (the DAG folder's copy)
"""
