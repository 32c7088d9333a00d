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

  - name: failed with no write
    mock:
      issue: { fail: { class: temporary } }
    expect: { status: failed, error: { step: issue, code: mocked } }

  - name: cancelled with no write
    mock:
      issue: { output: INV-00042 }
    cancel: { at: issue }
    expect: { status: cancelled }

  - name: cancelled with issue and send standing
    mock:
      issue: { output: INV-00042, after: 1s }
      send: { output: null, after: 1h }
    cancel: { at: send, after: 30m }
    expect: { status: cancelled, steps: { issue: succeeded, send: succeeded } }

  - name: cancelled with issue standing
    mock:
      issue: { output: INV-00042 }
      send: { fail: { class: temporary } }
    cancel: { at: send }
    expect: { status: cancelled, steps: { issue: succeeded } }

  - name: parked with no write
    mock:
      issue: { fail: { class: defect } }
    expect: { status: parked, error: { step: issue, code: mocked } }

  - name: parked with issue standing and send in doubt
    mock:
      issue: { output: INV-00042 }
      send: { inDoubt: true }
    expect: { status: parked, error: { step: send, code: in-doubt }, steps: { issue: succeeded, send: parked } }
