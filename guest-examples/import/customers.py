"""The steps of import.yaml."""

import csv
import io
import shutil
from dataclasses import dataclass

import requests
from stepbox import Blob, BlobWriter, check_status, http_write  # noqa: F401

COLUMNS = ["id", "name", "email", "balance"]


@dataclass
class Batch:
    imported: int
    rejected: int
    # CSV without a header.
    rejects: Blob | None


def _problem(row: dict[str, str]) -> str | None:
    if not row["id"].isdecimal():
        return "the id is not a number"
    if "@" not in row["email"]:
        return "the email address has no @"
    if not row["balance"].removeprefix("-").replace(".", "", 1).isdecimal():
        return "the balance is not a number"
    return None


def upsert(rows: list[dict[str, str]], api: str) -> Batch:
    valid = []
    rejects = io.StringIO()
    for row in rows:
        if problem := _problem(row):
            csv.writer(rejects).writerow([*(row[column] for column in COLUMNS), problem])
        else:
            valid.append(row)
    if valid:
        check_status(requests.put(f"{api}/customers", json=valid))
    rejected = len(rows) - len(valid)
    return Batch(len(valid), rejected, Blob.of(rejects.getvalue(), "text/csv") if rejected else None)


def join(parts: list[Blob | None]) -> Blob:
    joined = BlobWriter("text/csv")
    csv.writer(joined).writerow([*COLUMNS, "problem"])
    for part in filter(None, parts):
        shutil.copyfileobj(part.open("rb"), joined)
    return joined.finish()
