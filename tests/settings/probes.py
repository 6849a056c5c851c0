"""Questions that are put, in the same words, to real Airflow and to Tideloop."""

from datetime import datetime

FIELDS = ("conn_type", "host", "login", "password", "schema", "port", "extra")
# In New York: an ordinary time, one that is skipped, and one that comes twice.
TIMES = (datetime(2024, 1, 1, 8), datetime(2024, 3, 10, 2, 30), datetime(2024, 11, 3, 1, 30))


def probe_dates():
    import airflow
    from airflow import DAG, settings

    if airflow.__version__.startswith("2"):
        from airflow.utils import timezone
    else:
        from airflow.sdk import timezone

    seen = {"zone": str(settings.TIMEZONE)}
    for time in TIMES:
        dag = DAG("d", start_date=time, end_date=time, schedule=None)
        moments = {
            "start": dag.start_date,
            "end": dag.end_date,
            "parse": timezone.parse(time.isoformat()),
            "coerce": timezone.coerce_datetime(time),
            "convert": timezone.convert_to_utc(time),
            "datetime": timezone.datetime(*time.timetuple()[:5]),
            "naive": timezone.make_naive(time.replace(tzinfo=timezone.utc)),
        }
        seen[time.isoformat()] = {name: moment.isoformat() for name, moment in moments.items()}
        seen["dag"] = str(dag.timezone)
    return seen


def probe_connection(form, given):
    """None if it is rejected."""
    import airflow

    if airflow.__version__.startswith("2"):
        from airflow.models import Connection
    else:
        from airflow.sdk import Connection
    try:
        if form == "json":
            made = Connection.from_json(given, conn_id="c")
        else:
            made = Connection(conn_id="c", **({"uri": given} if form == "uri" else given))
    except Exception:
        return None
    return {name: getattr(made, name) for name in FIELDS} | {
        "uri": made.get_uri(),
        "json": made.as_json(),
        "dict": made.to_dict(),
    }
