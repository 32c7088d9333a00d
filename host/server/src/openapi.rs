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
    if let Some(paths) = document["paths"].as_object_mut() {
        // OpenAPI cannot say that a key may hold slashes.
        if let Some(methods) = paths.shift_remove("/v1/keys/{*key}") {
            paths.insert("/v1/keys/{key}".into(), methods);
        }
        for (path, methods) in paths {
            if path.starts_with("/v1/")
                && let Some(methods) = methods.as_object_mut()
            {
                for operation in methods.values_mut() {
                    complete_operation(path, operation);
                }
            }
        }
    }
    document.to_string()
}

fn complete_operation(path: &str, operation: &mut Value) {
    operation["responses"]["4XX"] = problem_response("The request was refused, and nothing was stored.");
    operation["responses"]["503"] = problem_response("The host cannot store anything now, or is shutting down.");
    // utoipa gives unsigned numbers the formats of signed ones, which hold only half of their values.
    for parameter in operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(schema) = parameter["schema"].as_object_mut()
            && schema.get("minimum") == Some(&json!(0))
        {
            schema.shift_remove("format");
        }
    }
    // Hooks and signal links carry their secret in the path, and need no bearer token.
    let has_secret_path = path.ends_with("/{token}");
    operation["security"] = if has_secret_path { json!([]) } else { json!([{ "token": [] }]) };
}

fn problem_response(description: &str) -> Value {
    json!({
        "description": description,
        "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } },
    })
}
