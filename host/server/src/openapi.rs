//! Adds to the OpenAPI document what all routes have in common.

use serde_json::{Value, json};
use utoipa::openapi::OpenApi;

use crate::problem::Problem;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Common;

pub(crate) fn complete(routes: OpenApi) -> String {
    let mut document = json!(<Common as utoipa::OpenApi>::openapi().merge_from(routes));
    document["info"] =
        json!({ "title": "Stepbox", "version": env!("CARGO_PKG_VERSION"), "license": { "name": "Apache-2.0" } });
    document["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
    let problem = |description| json!({ "description": description, "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } } });
    for (path, methods) in
        document["paths"].as_object_mut().into_iter().flatten().filter(|(path, _)| path.starts_with("/v1/"))
    {
        for operation in methods.as_object_mut().into_iter().flat_map(|methods| methods.values_mut()) {
            operation["responses"]["4XX"] = problem("The request was refused, and nothing was stored.");
            operation["responses"]["503"] = problem("The host cannot store anything now, or is shutting down.");
            operation["security"] = if path.ends_with("/{token}") { json!([]) } else { json!([{ "token": [] }]) };
        }
    }
    Value::to_string(&document)
}
