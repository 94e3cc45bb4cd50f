"""The HTTP server: its routes, and what happens round every request."""
