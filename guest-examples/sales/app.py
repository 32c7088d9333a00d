"""Finds the best-selling product in a CSV file on a mount."""

import csv
import encodings.utf_8_sig  # noqa: F401  (only what is imported at build time is in the component)
import io
from collections import Counter

import wit_world
from wit_world.imports import files_read

from helpers import permanent, step


class WitWorld(wit_world.WitWorld):
    @step
    def best_seller(self, path: str) -> wit_world.Seller:
        rows = csv.DictReader(io.StringIO(files_read.read(path).decode("utf-8-sig"), newline=""))
        sold: Counter[tuple[str, str]] = Counter()
        for row in rows:
            try:
                sold[row["sku"], row["article"]] += int(row["quantity"])
            except (KeyError, TypeError, ValueError) as why:
                raise permanent("bad-row", f"line {rows.line_num} of {path} cannot be read: {why!r}") from why
        if not sold:
            raise permanent("no-sales", f"{path} has no rows")
        (sku, article), quantity = max(sold.items(), key=lambda item: item[1])
        return wit_world.Seller(sku, article, quantity)
