"""Plain values that every layer shares: states, specs, records, errors, time and encoding."""
