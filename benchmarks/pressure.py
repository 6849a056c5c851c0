"""A catchup's effect on what must stay prompt, and a slow disk's effect on a catchup."""

import socket
import subprocess
import sys
import time

from measure import HERE, sandbox, serve

SECONDS = 30


def percentiles(values):
    ordered = sorted(values)
    median, high, worst = (1000 * ordered[int(share * (len(ordered) - 1))] for share in (0.5, 0.99, 1))
    return f"{median:.1f} ms at the median, {high:.1f} ms at the 99th percentile, {worst:.1f} ms at worst"


def latency(options):
    print("\nlatency during an embedded catchup")
    for tasks in ("async", "thread"):
        with sandbox(200_000, BENCH_SYNC="1" if tasks == "thread" else "") as box:
            output, late, waits = box.folder / "output", box.folder / "stamps.late", []
            with box.start(sys.executable, HERE / "drivers/host.py", box.add("native"), box.add("ticks")):
                box.wait_for(late.exists)
                time.sleep(1)
                seen, end = len(late.read_text().split()), time.monotonic() + SECONDS * options.scale
                with socket.create_connection(("127.0.0.1", int(output.read_text().split()[0]))) as link:
                    while (began := time.monotonic()) < end:
                        link.sendall(b"?")
                        link.recv(1)
                        waits.append(time.monotonic() - began)
                        time.sleep(0.005)
                ticks, times = [float(each) for each in late.read_text().split()[seen:]], box.times()
            assert time.time() - times[-1] < 5, "the catchup ended too soon"
        print(f"  {tasks} tasks at {len(times) / (times[-1] - times[0]):,.0f}/s")
        print(f"    {len(waits):,} requests to the host: {percentiles(waits)}")
        print(f"    {len(ticks):,} ticks, to the start of their task: {percentiles(ticks)}", flush=True)


def slow_disk(options):
    """It needs Linux and a C compiler."""
    print("\na disk whose sync takes 5 ms")
    for shape, workload, size in (
        ("catchup", "native", 3000),
        ("catchup", "catchup", 300),
        ("chain", "native", 500),
    ):
        with sandbox(n := max(2, round(size * options.scale)), BENCH_SHAPE=shape) as box:
            library, source = box.folder / "slow.so", HERE.parent / "tests/campaign/slow_disk.c"
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-DMICROSECONDS=5000", "-o", library, source], check=True
            )
            box.env |= {"LD_PRELOAD": str(library), "SLOW_DISK": str(library)}
            box.add(workload)
            box.run(*serve(box, "--until-idle"))
            result = box.result(shape, n)
        figure = f"{result.hop:.2f} ms/hop" if shape == "chain" else f"{result.rate:,.0f} tasks/s"
        print(f"  {shape}, {'async' if workload == 'native' else 'process'} tasks: {figure}", flush=True)
