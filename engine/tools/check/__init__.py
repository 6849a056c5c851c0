"""`tideloop check`."""
