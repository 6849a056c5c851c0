"""The part of docs/settings.md that is made from the table of options. Run this file to bring it up to date."""

from collections import Counter
from pathlib import Path

from tideloop.engine.model.airflow_options import Effect, options

PAGE = Path(__file__).parents[2] / "docs/settings.md"
START = "## Options that take effect\n"


def spelled(option):
    name, *former = (f"`{key}`" for key in option.keys)
    return f"{name} (once {', '.join(former)})" if former else name


def meaning(option):
    is_ours = option.effect is Effect.SETTING and not option.detail.startswith("airflow.")
    return f"Our `{option.detail}`. {option.note}".strip() if is_ours else option.note


def table(heading, listed):
    """Options of one meaning share a row."""
    rows = {}
    for option in listed:
        rows.setdefault(meaning(option), []).append(spelled(option))
    lines = [f"| {', '.join(names)} | {text} |" for text, names in rows.items()]
    return "\n".join([f"| Option | {heading} |", "|---|---|", *lines])


def by_section(listed):
    sections = {}
    for option in listed:
        sections.setdefault(option.keys[0].section, []).append(f"`{option.keys[0].name}`")
    lines = [f"| `[{section}]` | {', '.join(names)} |" for section, names in sections.items()]
    return "\n".join(["| Section | Options |", "|---|---|", *lines])


def having(*effects):
    return [option for option in options() if option.effect in effects]


def generated():
    counts = Counter(option.effect for option in options())
    harmless = having(Effect.HARMLESS)
    return f"""{START}
Of the {len(options())} options, {counts[Effect.SETTING] + counts[Effect.READ]} take effect.

{table("Effect", having(Effect.SETTING, Effect.READ))}

## Options that are refused

With any value but Airflow's default, these {counts[Effect.REFUSED]} stop `serve`, `check`, an `Engine` and a trial run.

{table("Instead", having(Effect.REFUSED))}

## Options that change no result

These {len(harmless)} tune or describe Airflow's own services. `conf.get` reads them, and the engine does not.

{table("Here", [option for option in harmless if option.note])}

{by_section(option for option in harmless if not option.note)}
"""


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(START)[0] + generated())
