"""Sets up a shop and its customers' plug-ins over HTTP alone, and has each customer check out.

Run it against a new server:

    export STEPBOX_HOST_TOKEN=$(openssl rand -hex 32)
    stepbox serve &
    python3 guest-examples/plugins/onboard.py http://127.0.0.1:7420
"""

import hashlib
import json
import os
import secrets
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"
CUSTOMERS = 500
BASKET = 20_000

# Customers take these in turn.
PLUGINS = [
    BUILD / "tiered_discount.wasm",
    HERE / "scripts/percent.ts",
    HERE / "scripts/voucher.py",
    BUILD / "careless_discount.wasm",
    HERE / "scripts/endless.ts",
    HERE / "scripts/negative.py",
    BUILD / "nosy_discount.wasm",
    HERE / "scripts/chatty.py",
]


@dataclass
class Client:
    server: str
    token: str

    def send(self, method: str, path: str, body: bytes | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}"}
        with urlopen(Request(f"{self.server}/v1/{path}", body, headers, method=method)) as response:
            return json.load(response)

    def post(self, path: str, document: object) -> Any:
        return self.send("POST", path, json.dumps(document).encode())


def open_shop(host: Client) -> Client:
    """Adds the tenant, with its first admin in its policy, and deploys the checkout."""
    admin = Client(host.server, secrets.token_hex(32))
    sha256 = hashlib.sha256(admin.token.encode()).hexdigest()
    policy = f'[[tokens]]\nname = "onboarding"\nrole = "admin"\nsha256 = "{sha256}"\n'
    host.send("PUT", "tenants/shop", policy.encode())
    admin.send("PUT", "components/standard", (BUILD / "standard_discount.wasm").read_bytes())
    admin.send("PUT", "flows/checkout", (HERE / "checkout.yaml").read_bytes())
    return admin


def plugin_of(customer: int) -> Path:
    return PLUGINS[customer % len(PLUGINS)]


def onboard(admin: Client, customer: int) -> str:
    """The shop makes a token for the customer, who uploads a plug-in with it."""
    path = f"plugins/discount/{customer}"
    made = admin.post("tokens", {"role": "author", "name": f"customer {customer}", "only": path})
    file = plugin_of(customer)
    extension = "" if file.suffix == ".wasm" else file.suffix
    try:
        Client(admin.server, made["token"]).send("PUT", path + extension, file.read_bytes())
    except HTTPError as refusal:
        if refusal.code != 422:
            raise
        return f"{file.name} is refused: {json.load(refusal)['diagnostics'][0]['message']}"
    return f"{file.name} is accepted"


def check_out(admin: Client, customer: int) -> str:
    run = admin.post("flows/checkout/runs?wait=2m", {"customer": customer, "cents": BASKET})
    outcome = f"with {plugin_of(customer).name}, pays {run['output']['total']}"
    step = run["steps"][0]
    if step["status"] == "degraded":
        return f"{outcome}, by the fallback after `{step['attempts'][0]['error']['code']}`"
    return outcome


def main() -> None:
    admin = open_shop(Client(sys.argv[1], os.environ["STEPBOX_HOST_TOKEN"]))
    with ThreadPoolExecutor(4) as pool:
        for action in [onboard, check_out]:
            outcomes = Counter(pool.map(action, [admin] * CUSTOMERS, range(CUSTOMERS)))
            for outcome, count in outcomes.items():
                print(f"{count} times: {outcome}")
    usage = admin.send("GET", "usage?by=owner&component=discount")
    billed = [row for row in usage["rows"] if row["owner"]]
    print(f"{len(billed)} customers are billed for {sum(row['fuel'] for row in billed)} fuel")
    print(f"export STEPBOX_TOKEN={admin.token}")


if __name__ == "__main__":
    main()
