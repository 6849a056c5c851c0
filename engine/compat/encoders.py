"""`airflow.utils.json`."""

import json
from dataclasses import asdict, is_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from .dates import convert_to_utc, is_naive


class WebEncoder(json.JSONEncoder):
    """Writes any value for a person to read. What it writes cannot be read back."""

    def default(self, o: Any) -> Any:
        if isinstance(o, datetime) and is_naive(o):
            o = convert_to_utc(o)
        if isinstance(o, date):
            return o.isoformat()
        if isinstance(o, Decimal):
            return int(o) if o == o.to_integral_value() else float(o)
        if isinstance(o, bytes):
            return o.decode(errors="backslashreplace")
        if hasattr(o, "tolist"):  # NumPy's numbers and arrays
            return o.tolist()
        if is_dataclass(o) and not isinstance(o, type):
            return asdict(o)
        return repr(o)
