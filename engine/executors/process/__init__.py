"""The process executor: each attempt in a process of its own."""
