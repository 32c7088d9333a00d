# Each item of an order goes through a child flow. One may fail, and the rest are still sent.
format: 2
name: fulfil
flows: { fulfil-item: fulfil-item.yaml }
input:
  items: [{ sku: string, quantity: u32 }]
steps:
  - id: items
    forEach: "{input.items}"
    tolerate: 1
    flow: fulfil-item
    with: "{item}"
output:
  sent: "{steps.items.map(i, has(i.ok), i.ok.sku)}"
  cents: "{steps.items.map(i, i.ok.cents ?? 0).sum()}"
  problems: "{steps.items.map(i, has(i.err), i.err.code)}"
