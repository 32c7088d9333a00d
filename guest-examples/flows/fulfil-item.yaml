# One item of `fulfil.yaml`: reserve it, and then book its shipment. If that fails, the reservation is released.
format: 2
name: fulfil-item
input: { sku: string, quantity: u32 = 1 }
steps:
  - id: reserve
    http: { method: POST, url: "{vars.api}/reservations", json: "{input}", type: { id: string, cents: u64 } }
    compensate:
      http: { method: DELETE, url: "{vars.api}/reservations/{steps.reserve.body.id}" }
      idempotent: true
  - id: ship
    http: { method: POST, url: "{vars.api}/shipments", json: { reservation: "{steps.reserve.body.id}" } }
output: { sku: "{input.sku}", cents: "{steps.reserve.body.cents}" }
