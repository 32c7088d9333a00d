format: 2
name: lines
components:
  steps: steps.ts
  list-price: ../../guest-examples/build/list_price.wasm
input: { order: json }
steps:
  - { id: first, uses: steps.revise, with: { order: "{input.order}", note: "{run.id}" } }
  - { id: second, uses: steps.revise, with: { order: "{steps.first}", note: second } }
  - { id: prices, forEach: "{steps.second.lines}", uses: list-price.quote, with: { sku: tea, quantity: "{item.quantity}" } }
output: "{steps.prices.map(price, price.total).sum()}"
