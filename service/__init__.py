"""The HTTP API, its web page, its client and the command line."""
