"""Commands that work beside the engine, in the caller's process."""
