def apply(cents: int) -> int:
    """The result is no `u32`."""
    return -cents
