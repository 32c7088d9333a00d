from stepbox import u32


def add_one(n: u32) -> u32:
    return n + 1
