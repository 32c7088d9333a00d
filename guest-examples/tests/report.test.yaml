flow: ../flows/report.yaml
policy: ../../policies/development.toml
defaults:
  files: { data/sales.csv: { file: ../data/sales.csv } }
  http: [{ url: /chat }]
tests:
  - name: the best seller is posted
    expect: { status: completed, requests: [{ body: { title: "Best seller: tea" } }] }

  - name: failed with no write
    mock:
      best: { fail: { class: temporary } }
    expect: { status: failed, error: { step: best, code: mocked } }

  - name: cancelled with no write
    mock:
      best: { output: { sku: tea, article: "200000000017", quantity: 15 } }
    cancel: { at: best }
    expect: { status: cancelled }

  - name: cancelled with post standing
    mock:
      best: { output: { sku: tea, article: "200000000017", quantity: 15 }, after: 1s }
      ean: { run: true, after: 2s }
      worth: { run: true, after: 3s }
      post: { output: { title: "Best seller: tea", fields: [{ name: barcode, value: "2000000000176" }, { name: revenue.total, value: "6075" }, { name: revenue.basis, value: live }] }, after: 1h }
    cancel: { at: post, after: 30m }
    expect: { status: cancelled, steps: { post: succeeded } }

  - name: parked with no write
    mock:
      best: { fail: { class: defect } }
    expect: { status: parked, error: { step: best, code: mocked } }

  - name: parked with post in doubt
    mock:
      best: { output: { sku: tea, article: "200000000017", quantity: 15 } }
      post: { inDoubt: true }
    expect: { status: parked, error: { step: post, code: in-doubt }, steps: { post: parked } }
