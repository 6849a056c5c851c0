"""The Engine: commands and views, for the leader of a home and its followers."""
