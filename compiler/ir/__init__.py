"""The typed graph that every stage reads and writes. It knows no op; `compiler.ops` gives them meaning."""
