"""One attempt at a task: its context, templates, callbacks and log."""
