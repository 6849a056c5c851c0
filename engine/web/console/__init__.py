"""The console: pages that the server renders, and keeps up to date."""
