"""`python relay.py PORT TARGET` passes connections on to another port on loopback."""

import asyncio
import sys
from contextlib import closing, suppress


async def pour(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def relay(reader, writer):
    onward_reader, onward_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    await asyncio.gather(pour(reader, onward_writer), pour(onward_reader, writer))


async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", int(sys.argv[1]))
    print("Relaying", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
