"""Email: alerts about tasks, building messages, and handing them to an SMTP server."""
