"""The Dask executor: the process executor, with its launcher on a Dask worker.

Dask repeats tasks unasked, so a Dask task holds no user code. It only keeps a seat on a worker, for which
the engine takes the first claim. The attempt is then sent over a link from the engine to that worker.

    engine's side   cluster (books seats), worker_client (one worker), leases
    worker's side   agent (the Dask task), session (one engine)
    both            link (messages), code_sync (the DAG folder's copy)
"""
