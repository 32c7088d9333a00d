//! A webhook trigger, and what it makes of a request.

use std::sync::OnceLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::expr::{Expr, InPlace, Rendering, Spent};
use crate::body;
use crate::expression::Root;
use crate::failure::{EXPRESSION, Failure};
use crate::json::Json;
use crate::policy::Policy;
use crate::value::{describe, print};

#[derive(Debug, Clone)]
pub struct Hook {
    /// Its entry in the policy.
    pub name: String,
    pub intake: Intake,
}

/// How a request becomes a run.
#[derive(Debug, Clone)]
pub enum Intake {
    /// In format 1, the input is `{ headers, body }`. `dedupe` names a header, in lower case.
    Whole {
        dedupe: Option<String>,
    },
    Mapped(Box<Mapping>),
}

#[derive(Debug, Clone)]
pub struct Mapping {
    pub condition: Option<Expr>,
    pub dedupe: Option<Expr>,
    pub input: Expr,
    pub responses: Vec<Response>,
}

/// One entry under `respond`.
#[derive(Debug, Clone)]
pub struct Response {
    pub when: Option<Expr>,
    pub status: Expr,
    pub body: Option<Expr>,
    pub content_type: Option<String>,
    pub needs: Needs,
    /// How long the run may take, if its output is needed.
    pub timeout: Duration,
}

/// What a response is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    Request,
    RunId,
    Output,
}

/// A response with its placeholders filled in.
#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub content_type: String,
    pub body: String,
}

/// The parts of `request`.
pub const REQUEST_PARTS: [&str; 6] = ["method", "query", "headers", "body", "raw", "bytes"];

/// A request as expressions see it.
pub struct Request {
    method: Json,
    query: Json,
    headers: Json,
    body: Json,
    raw: Vec<u8>,
    /// `raw` as text and as bytes, each made once, since an expression may name them in a loop.
    raw_text: OnceLock<Option<Json>>,
    raw_bytes: OnceLock<Json>,
}

impl Request {
    /// `headers` is as [`body::headers`] gives it. A body that says it is JSON, and is not, is refused.
    pub fn new(method: &str, query: &str, headers: Json, raw: Vec<u8>) -> Result<Self, String> {
        let content_type = headers["content-type"].as_str().unwrap_or_default();
        let media_type = body::media_type(content_type);
        let json = body::may_be_json(&media_type, &raw).then(|| body::parse_json(&raw));
        let body = match json {
            _ if raw.is_empty() => Json::Null,
            Some(Ok(json)) => json,
            Some(Err(why)) if body::is_json(&media_type) => return Err(format!("the body is not JSON: {why}")),
            _ if media_type == body::FORM => body::parse_form(&raw),
            _ => body::text(&raw, content_type),
        };
        let query = body::parse_form(query.as_bytes());
        Ok(Self {
            method: method.into(),
            query,
            headers,
            body,
            raw,
            raw_text: OnceLock::new(),
            raw_bytes: OnceLock::new(),
        })
    }

    fn part(&self, name: &str) -> Option<Json> {
        Some(match name {
            "method" => self.method.clone(),
            "query" => self.query.clone(),
            "headers" => self.headers.clone(),
            "body" => self.body.clone(),
            "raw" => self.raw_text.get_or_init(|| str::from_utf8(&self.raw).ok().map(Json::from)).clone()?,
            _ => self.raw_bytes.get_or_init(|| BASE64_STANDARD.encode(&self.raw).into()).clone(),
        })
    }
}

/// What a hook's expressions can read.
pub struct Delivery<'a> {
    pub request: &'a Request,
    pub policy: &'a Policy,
    pub run_id: Option<&'a str>,
    pub output: Option<&'a Json>,
}

impl Delivery<'_> {
    pub fn render(&self, expr: &Expr) -> Result<Json, Failure> {
        let scope = |root: &Root| match root {
            Root::Request(part) => self.request.part(part),
            Root::Var(name) => self.policy.vars.get(name).cloned(),
            Root::RunId => self.run_id.map(Json::from),
            Root::Output => self.output.cloned(),
            _ => None,
        };
        expr.render(Rendering {
            scope: &scope,
            limits: &self.policy.limits,
            long_work: &InPlace,
            spent: &Spent::default(),
        })
    }

    /// A condition that is left out holds.
    pub fn holds(&self, condition: Option<&Expr>) -> Result<bool, Failure> {
        condition.map_or(Ok(true), |condition| Ok(self.render(condition)? == Json::Bool(true)))
    }

    /// What is the same in every delivery of this event.
    pub fn event_id(&self, dedupe: &Expr) -> Result<String, Failure> {
        let id = self.render(dedupe)?.with_sorted_keys();
        if id.is_null() || id.as_str() == Some("") {
            return Err(Failure::permanent(EXPRESSION, format!("`dedupe` is {}, which names no event", describe(&id))));
        }
        Ok(print(&id))
    }

    /// The first of `responses` that is meant for this request.
    pub fn choose<'r>(&self, responses: &'r [Response]) -> Result<Option<&'r Response>, Failure> {
        for response in responses {
            if self.holds(response.when.as_ref())? {
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    pub fn reply(&self, response: &Response) -> Result<Reply, Failure> {
        let status = self.render(&response.status)?;
        let Some(status) = status.as_u64().filter(|status| is_status_of_response(*status)) else {
            return Err(Failure::permanent(EXPRESSION, format!("`status` is {}; {STATUS_RULE}", describe(&status))));
        };
        let body = response.body.as_ref().map(|body| self.render(body)).transpose()?.unwrap_or_else(|| "".into());
        let own_type = if body.as_str().is_some() { body::TEXT } else { body::JSON };
        let content_type = response.content_type.clone().unwrap_or_else(|| own_type.into());
        // Only the flow's own text may pass for JSON.
        let is_computed = response.body.as_ref().is_some_and(|body| body.as_constant().is_none());
        let is_json = is_computed && body::is_json(&body::media_type(&content_type));
        Ok(Reply { status: status as u16, content_type, body: if is_json { body.to_string() } else { print(&body) } })
    }
}

pub(crate) const STATUS_RULE: &str = "a hook answers with 200 to 299, or 400 to 599";

pub(crate) fn is_status_of_response(status: u64) -> bool {
    matches!(status, 200..300 | 400..600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naming_the_raw_body_again_copies_nothing() {
        let request = Request::new("POST", "", Json::Null, vec![b'x'; 1000]).unwrap();
        for part in ["raw", "bytes"] {
            let [first, second] = [request.part(part).unwrap(), request.part(part).unwrap()];
            assert_eq!(first.as_str().unwrap().as_ptr(), second.as_str().unwrap().as_ptr());
        }
    }
}
