VOUCHER = 500


def apply(cents: int) -> int:
    return max(cents - VOUCHER, 0)
