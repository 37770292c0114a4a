"""An asyncio server that remembers its errors, and a client that sends it 400 bad requests."""

import asyncio

failures: list[Exception] = []


def parse(request: bytes) -> int:
    if not request.startswith(b"GET"):
        raise ValueError("not a request")
    return len(request)


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    request = await reader.read()
    try:
        writer.write(b"%d" % parse(request))
    except ValueError as error:
        failures.append(error)
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    for _ in range(400):
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(bytes(50_000))
        writer.write_eof()
        await reader.read()
        writer.close()
    server.close()


asyncio.run(main())
