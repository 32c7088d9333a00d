//! Format 1 told doubt by a failure's class and code. Format 2 has the field `inDoubt`, which no guest can set.
//!
//! The functions here follow format 1's shapes to each place that holds a failure. They never enter inputs, outputs
//! or other values of users, where the same text means nothing.

use serde_json::Result;

use super::json::{Json, with_field};
use super::rewrite::Rewrite;

pub(super) const REWRITES: [Rewrite; 5] = [
    Rewrite {
        table: "runs",
        key: &["id"],
        column: "error",
        candidates: "code = 'in-doubt'",
        change: |json| mark(json, Doubts::in_failure),
    },
    Rewrite {
        table: "runs",
        key: &["id"],
        column: "state",
        candidates: r#"state LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_state),
    },
    Rewrite {
        table: "parts",
        key: &["run", "name", "key"],
        column: "value",
        candidates: r#"name = 'tasks' AND value LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_task),
    },
    Rewrite {
        table: "visits",
        key: &["run", "place"],
        column: "visit",
        candidates: r#"visit LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_visit),
    },
    Rewrite {
        table: "visits",
        key: &["run", "place"],
        column: "compensation",
        candidates: r#"compensation LIKE '%"in-doubt"%'"#,
        change: |json| mark(json, Doubts::in_visit),
    },
];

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
