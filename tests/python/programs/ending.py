"""Keeps objects until Python shuts down."""


def make_objects(text):
    for index in range(200):
        kept[index] = text * 400  # LINE: kept


kept = [None] * 200
make_objects(b"x")
