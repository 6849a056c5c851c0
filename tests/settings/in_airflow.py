"""Run by real Airflow: answers the questions in the file `argv[1]`, and writes the answers to `argv[2]`."""

import json
import sys
from pathlib import Path

import airflow
import yaml
from airflow.configuration import (
    AIRFLOW_CONFIG,
    conf,
    retrieve_configuration_description,
    write_default_airflow_configuration_if_needed,
)
from probes import probe_connection, probe_dates


def options():
    core = yaml.safe_load((Path(airflow.__file__).parent / "config_templates/config.yml").read_text())
    described = core | {
        name: section for name, section in retrieve_configuration_description().items() if name == "standard"
    }
    write_default_airflow_configuration_if_needed()
    return {
        "defaults": {
            f"{section}.{key}": conf.get_default_value(section, key) if section in core else option["default"]
            for section in described
            for key, option in described[section]["options"].items()
        },
        "renamed": [[".".join(new), ".".join(old[:2])] for new, old in conf.deprecated_options.items()],
        "secret": [".".join(key) for key in conf.sensitive_config_values],
        "names": [name for name in dir(conf) if not name.startswith("_")],
        "file": Path(AIRFLOW_CONFIG).read_text(),
    }


questions = json.loads(Path(sys.argv[1]).read_text())
answers = {
    "options": options(),
    "dates": probe_dates(),
    "connections": [probe_connection(*case) for case in questions],
}
Path(sys.argv[2]).write_text(json.dumps(answers))
