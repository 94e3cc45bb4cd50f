"""The `kpuforge` command, and `python -m kpuforge`."""

from kpuforge._imports import load


def main() -> None:
    load("service.cli").main()


if __name__ == "__main__":
    main()
