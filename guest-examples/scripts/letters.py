"""Looks a customer up with requests, and writes to them with jinja2 and dateutil. Its class is `reads`."""

from dataclasses import dataclass
from datetime import date
from urllib.parse import quote

import jinja2
import requests
from dateutil.relativedelta import relativedelta
from stepbox import check_status, http_read  # noqa: F401

# The top level runs once, so no attempt compiles this again.
LETTER = jinja2.Template(
    "<p>Dear {{ name }}, {{ amount }} was due on {{ due }}. Please pay by {{ last }}.</p>",
    autoescape=True,
)


@dataclass
class Terms:
    customer: str
    amount: str
    due: date


def _spelt_out(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def reminder(api: str, terms: Terms) -> str:
    customer = check_status(requests.get(f"{api}/customers/{quote(terms.customer, safe='')}")).json()
    last = terms.due + relativedelta(months=1)
    return LETTER.render(name=customer["name"], amount=terms.amount, due=_spelt_out(terms.due), last=_spelt_out(last))
