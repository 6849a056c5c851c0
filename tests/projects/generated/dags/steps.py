def list_shelves():
    return [[2], [3]]


def count(rows):
    return rows * 10


def choose():
    return "order"


def site():
    return "Busan"


def summary(place):
    print(f"counted in {place}")
