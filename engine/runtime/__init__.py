"""The async shell around the core."""
