from stepbox import mail


def apply(cents: int) -> int:
    mail.send("sales@example.com", "A basket", f"It is worth {cents} cents.")
    return cents
