//! The W3C trace context that a run was started in.

/// A version 00 `traceparent` has 55 characters, and later ones may add a few.
const MAX_TRACEPARENT: usize = 128;
/// What the standard asks every system to pass on.
const MAX_TRACESTATE: usize = 512;

/// Both are kept as they came. Whoever exports the spans parses them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TraceContext {
    pub parent: Option<String>,
    pub state: Option<String>,
}

impl TraceContext {
    /// One that is too long to be valid is dropped.
    pub fn set_parent(&mut self, traceparent: String) {
        self.parent = (traceparent.len() <= MAX_TRACEPARENT).then_some(traceparent);
    }

    /// Appends the entries of one `tracestate` header, of which a request may have several. An entry that would take
    /// the whole past the limit is dropped, and never cut.
    pub fn add_state(&mut self, tracestate: &str) {
        for entry in tracestate.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            match &mut self.state {
                Some(state) if state.len() + 1 + entry.len() <= MAX_TRACESTATE => {
                    state.push(',');
                    state.push_str(entry);
                }
                None if entry.len() <= MAX_TRACESTATE => self.state = Some(entry.to_owned()),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_joined_and_only_whole_entries_are_dropped() {
        let mut trace = TraceContext::default();
        trace.add_state("a=1 , ,b=2");
        trace.add_state(&format!("long={},c=3", "x".repeat(500)));
        assert_eq!(trace.state.as_deref(), Some("a=1,b=2,c=3"));
    }
}
