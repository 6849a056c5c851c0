"""Installing Python packages from where pip would."""
