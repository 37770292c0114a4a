"""What host.c runs."""


def plugin():
    text = b"x"
    for _ in range(200):
        _ = text * 100  # LINE: small
    return bytearray(3_000_000)


plugin()
