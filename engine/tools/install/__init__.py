"""`tideloop install`."""
