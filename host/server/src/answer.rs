//! Responses that can be large. They count against their tenant's memory until they have been sent.

use axum::body::Bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use stepbox::serving::Answer;

use crate::problem::ApiResult;

pub(crate) async fn respond<T: Serialize + Send + 'static>(status: StatusCode, answer: Answer<T>) -> ApiResult {
    let json = Bytes::from_owner(answer.encode().await?);
    Ok((status, [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], json).into_response())
}
