flow: ../flows/charge.yaml
policy: ../../policies/development.toml
defaults:
  input: { cents: 900 }
tests:
  - name: an outage uses the retries
    http: [{ url: /charges, status: 503 }, { url: /charges, json: { id: ch_1 } }]
    expect: { record: { charge: ch_1 }, steps: { charge: { attempts: 2 } } }

  - name: a rejected credential does not
    http: [{ url: /charges, status: 401 }]
    expect: { status: failed, error: { code: http-401 }, steps: { charge: { attempts: 1 } } }

  - name: cancelled with charge standing
    mock:
      charge: { output: ch_1, after: 1h }
    cancel: { at: charge, after: 30m }
    expect: { status: cancelled, steps: { charge: succeeded } }

  - name: cancelled with no write
    mock:
      charge: { fail: { class: temporary } }
    cancel: { at: charge }
    expect: { status: cancelled }

  - name: parked with no write
    mock:
      charge: { fail: { class: defect } }
    expect: { status: parked, error: { step: charge, code: mocked } }

  - name: parked with charge in doubt
    mock:
      charge: { inDoubt: true }
    expect: { status: parked, error: { step: charge, code: in-doubt }, steps: { charge: parked } }
