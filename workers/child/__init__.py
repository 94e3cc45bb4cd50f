"""Uploads are untrusted, so only a limited child process ever parses them."""
