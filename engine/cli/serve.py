"""`tideloop serve`."""

import click


@click.command()
@click.argument("dags", type=click.Path(exists=True), required=False)
@click.option("--unpause", is_flag=True, help="Start new DAGs at once, instead of paused.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free port."
)
@click.option("--until-idle", is_flag=True, help="Exit once nothing is due or under way: 0 if no run failed.")
def serve(dags: str | None, unpause: bool, host: str, port: int, until_idle: bool) -> None:
    """Schedule and run the DAGs in the folder DAGS."""
    from .daemon import run_daemon

    raise SystemExit(run_daemon(dags, unpause, host, port, until_idle))
