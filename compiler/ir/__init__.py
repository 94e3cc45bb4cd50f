"""The typed graph that every stage reads and writes. It knows no op; `compiler.ir.ops` gives them meaning."""
