flow: ../flows/invoice.yaml
policy: ../../policies/development.toml
defaults:
  input: { email: ada@example.com, cents: 900 }
tests:
  - name: the next number is mailed
    keys: { invoices/last: "41" }
    expect: { record: { status: sent }, mail: [{ subject: Invoice INV-00042 }] }

  - name: a relay that stays away is noted
    mock:
      send: { fail: { class: temporary } }
    expect: { record: { status: send-failed }, steps: { send: { attempts: 5 } } }
