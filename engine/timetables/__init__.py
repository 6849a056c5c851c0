"""Schedules: when runs are due and which data they cover."""
