"""Where an attempt runs: on the loop, in a thread or in a process."""
