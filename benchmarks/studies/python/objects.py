"""Builds a million objects and keeps them."""


class Order:
    def __init__(self, number: int) -> None:
        self.number = number
        self.name = f"order-{number}"


def load(count: int) -> list[Order]:
    return [Order(number) for number in range(count)]


orders = load(1_000_000)
