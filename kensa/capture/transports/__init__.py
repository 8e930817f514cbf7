"""One adapter for each HTTP library."""
