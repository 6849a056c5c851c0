"""What a DAG author writes with."""
