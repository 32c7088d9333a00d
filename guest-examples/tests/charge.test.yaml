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
