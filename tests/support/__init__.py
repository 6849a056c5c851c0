"""What tests share: projects, servers and fixtures."""
