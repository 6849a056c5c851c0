"""Installing packages from where pip would, for `tideloop install` and for tasks' virtual environments."""
