"""The DAG folder and its files: finding them, loading them and following their changes."""
