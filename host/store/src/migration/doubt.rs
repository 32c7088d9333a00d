//! Format 1 told doubt by a failure's class and code. Format 2 has the field `inDoubt`, which no guest can set.
//!
//! The functions here follow format 1's shapes to each place that holds a failure. They never enter inputs, outputs
//! or other values of users, where the same text means nothing.

use serde_json::Result;

use super::json::{Json, with_field};
use super::rewrite::Rewrite;

pub(super) const REWRITES: [Rewrite; 7] = [
    Rewrite {
        table: "runs",
        key: &["id"],
        column: "error",
        target: None,
        candidates: "code = 'in-doubt'",
        change: |json| mark(json, Doubts::in_failure),
    },
    Rewrite {
        table: "runs",
        key: &["id"],
        column: "state",
        target: None,
        candidates: r#"state LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_state),
    },
    Rewrite {
        table: "parts",
        key: &["run", "name", "key"],
        column: "value",
        target: None,
        candidates: r#"name = 'tasks' AND value LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_task),
    },
    Rewrite {
        table: "visits",
        key: &["run", "place"],
        column: "visit",
        target: None,
        candidates: r#"visit LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_visit),
    },
    Rewrite {
        table: "visits",
        key: &["run", "place"],
        column: "compensation",
        target: None,
        candidates: r#"compensation LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_visit),
    },
    Rewrite {
        table: "runs",
        key: &["id"],
        column: "state",
        target: None,
        candidates: r#"state LIKE '%"writes":[{%'"#,
        change: |json| {
            let entries = Json::parse(json)?.field("tables")?.field("tasks")?.items()?;
            let pairs = entries.into_iter().map(|entry| entry.items()).collect::<Result<Vec<_>>>()?;
            mark_unanswered(json, pairs.iter().filter_map(|pair| pair.last().copied()))
        },
    },
    Rewrite {
        table: "parts",
        key: &["run", "name", "key"],
        column: "value",
        target: None,
        candidates: r#"name = 'tasks' AND value LIKE '%"writes":[{%'"#,
        change: |json| mark_unanswered(json, [Json::parse(json)?]),
    },
];

/// The codes of the attempts that may have left a write without its answer.
const UNANSWERED: [&str; 5] = ["timeout", "fuel", "trap", "memory", "unreachable"];

/// Format 1 forgot doubt at a step's next attempt, and took a lost answer for a failure. This gives doubt to those of
/// `tasks` that may be in it.
fn mark_unanswered<'a>(document: &'a str, tasks: impl IntoIterator<Item = Json<'a>>) -> Result<Option<String>> {
    let mut in_doubt = Vec::new();
    for task in tasks {
        let fields = task.fields()?;
        let visit = fields.get("visit").fields()?;
        let is_known =
            visit.get("status").is_string("succeeded") || visit.get("error").field("code")?.is_string("in-doubt");
        let mut may_be_unanswered = false;
        for attempt in visit.get("attempts").items()? {
            let code = attempt.field("error")?.field("code")?;
            may_be_unanswered |= UNANSWERED.iter().any(|unanswered| code.is_string(unanswered));
        }
        if !is_known && may_be_unanswered && !fields.get("writes").items()?.is_empty() {
            in_doubt.push(task);
        }
    }
    let doubt = r#""doubt":"an earlier attempt may have written without an answer, so the outcome is unknown""#;
    Ok((!in_doubt.is_empty()).then(|| with_field(document, &in_doubt, doubt)))
}

/// Marks the failures that `search` finds in `document`.
fn mark<'a>(document: &'a str, search: fn(&mut Doubts<'a>, Json<'a>) -> Result<()>) -> Result<Option<String>> {
    let mut doubts = Doubts(Vec::new());
    search(&mut doubts, Json::parse(document)?)?;
    Ok((!doubts.0.is_empty()).then(|| with_field(document, &doubts.0, r#""inDoubt":true"#)))
}

/// The failures found so far that stand for doubt.
struct Doubts<'a>(Vec<Json<'a>>);

impl<'a> Doubts<'a> {
    fn in_failure(&mut self, failure: Json<'a>) -> Result<()> {
        let fields = failure.fields()?;
        if fields.get("class").is_string("defect")
            && fields.get("code").is_string("in-doubt")
            && fields.get("inDoubt").is_null()
        {
            self.0.push(failure);
        }
        Ok(())
    }

    fn in_state(&mut self, state: Json<'a>) -> Result<()> {
        let state = state.fields()?;
        let head = state.get("head").fields()?;
        self.in_failure(head.get("error"))?;
        self.in_failure(head.get("routed"))?;
        self.in_frame(head.get("root"))?;
        for entry in state.get("tables").field("tasks")?.items()? {
            if let [_id, task] = entry.items()?[..] {
                self.in_task(task)?;
            }
        }
        Ok(())
    }

    fn in_frame(&mut self, frame: Json<'a>) -> Result<()> {
        if frame.is_null() {
            return Ok(());
        }
        let frame = frame.fields()?;
        let closing = frame.get("closing").fields()?;
        self.in_failure(closing.get("ending").field("Failed")?)?;
        self.in_cursor(closing.get("finally"))?;
        self.in_cursor(frame.get("main"))
    }

    fn in_cursor(&mut self, cursor: Json<'a>) -> Result<()> {
        let work = cursor.field("work")?.fields()?;
        self.in_frame(work.get("One").field("child")?)?;
        for branch in work.get("Parallel").field("branches")?.items()? {
            self.in_cursor(branch)?;
        }
        Ok(())
    }

    fn in_task(&mut self, task: Json<'a>) -> Result<()> {
        let task = task.fields()?;
        self.in_failure(task.get("phase").field("Answered")?.field("result")?.field("Err")?)?;
        self.in_visit(task.get("visit"))
    }

    fn in_visit(&mut self, visit: Json<'a>) -> Result<()> {
        if visit.is_null() {
            return Ok(());
        }
        let visit = visit.fields()?;
        self.in_failure(visit.get("error"))?;
        for attempt in visit.get("attempts").items()? {
            self.in_failure(attempt.field("error")?)?;
        }
        self.in_failure(visit.get("fallback").field("error")?)?;
        self.in_visit(visit.get("compensation"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_step_that_has_not_succeeded_after_an_unanswered_write_is_in_doubt() {
        let task = |phase, code, writes: Value| {
            let visit = json!({ "attempts": [{ "error": { "code": code } }] });
            json!({ "visit": visit, "phase": phase, "writes": writes })
        };
        let tasks = [
            task("Waiting", "timeout", json!([{}])),
            task("Waiting", "http-503", json!([{}])),
            task("Waiting", "timeout", json!([])),
            task("Settled", "unreachable", json!([{}])),
        ];
        let state = json!({ "tables": { "tasks": Vec::from_iter((0..).zip(&tasks)) } }).to_string();
        let migrated: Value = serde_json::from_str(&(REWRITES[5].change)(&state).unwrap().unwrap()).unwrap();
        let in_doubt = [0, 1, 2, 3].map(|place| migrated["tables"]["tasks"][place][1]["doubt"].is_string());
        assert_eq!(in_doubt, [true, false, false, true]);
    }
}
