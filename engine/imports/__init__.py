"""Making `import airflow` work: the hook, its tables of names, the real providers, and plugins."""
