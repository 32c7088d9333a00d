//! The quick simulation reaches all that its rules are about.

use stepbox_tests::simulation;

#[test]
fn the_schedules_reach_every_fault_and_every_path_of_the_protocol() {
    let tally = simulation::run(1000.., 8000);
    for thing in [
        "deferred write",
        "read of an earlier write",
        "output sent outside",
        "claim",
        "withdrawn intent",
        "aborted attempt",
        "recording",
        "hand-over",
        "shutdown",
        "expired lease",
        "fenced commit",
        "lost answer",
        "repeated operation",
        "link",
        "ending in doubt",
        "large value",
        "skipped step",
        "item of a child flow",
        "exhausted storage",
        "blob",
        "batch",
        "batch read again",
        "commit after its blob was swept",
        "look-up of a plug-in",
        "owner's code",
        "queued run",
        "taken place",
        "refused place",
        "displaced run",
        "changed limit",
        "run that waits for a place",
        "taken event",
    ] {
        assert!(tally.met.get(thing) > Some(&10), "the schedules hardly reach `{thing}`: {tally:?}");
    }
}
