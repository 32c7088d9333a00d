//! What `explore` asks of a run's future: which deadlines can still pass, and whether two runs can go the same ways.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use jiff::Timestamp;

use super::Machine;
use super::state::{Cursor, Ending, Frame, Phase, ROOT_FRAME, Work};

impl Machine {
    /// The deadlines that can still pass, outermost first.
    pub(crate) fn open_deadlines(&mut self) -> Vec<&mut Timestamp> {
        let mut deadlines = Vec::new();
        if let Some(root) = &mut self.head.root {
            deadlines_of_frame(root, &mut deadlines);
        }
        deadlines
    }

    /// Hashes all that decides where the run can still go, and nothing that only tells how it came here.
    pub(crate) fn hash_future(&self, hasher: &mut impl Hasher) {
        self.head.cancel.hash(hasher);
        if let Some(root) = &self.head.root {
            self.hash_frame(root, hasher);
        }
        for (_, compensation) in self.tables.undo.iter() {
            compensation.entry.label.hash(hasher);
            (compensation.owner == ROOT_FRAME).hash(hasher);
            (compensation.owner == compensation.frame).hash(hasher);
        }
    }

    fn hash_frame(&self, frame: &Frame, hasher: &mut impl Hasher) {
        let Some(closing) = &frame.closing else {
            (frame.expired, frame.deadline).hash(hasher);
            self.hash_cursor(&frame.main, hasher);
            return;
        };
        discriminant(&closing.ending).hash(hasher);
        // The kind of a failure matters only to the step of a parent flow.
        if let Ending::Failed(failure) = &closing.ending
            && frame.id != ROOT_FRAME
        {
            (failure.class, failure.in_doubt).hash(hasher);
        }
        if let Some(task) = closing.undoing {
            self.hash_task(task, hasher);
        }
        self.hash_cursor(&closing.finally, hasher);
    }

    fn hash_cursor(&self, cursor: &Cursor, hasher: &mut impl Hasher) {
        (&cursor.at, cursor.work.as_ref().map(discriminant)).hash(hasher);
        match &cursor.work {
            None => {}
            Some(Work::One { task, child }) => {
                self.hash_task(*task, hasher);
                if let Some(child) = child {
                    self.hash_frame(child, hasher);
                }
            }
            Some(Work::Parallel { task, branches, winner }) => {
                winner.hash(hasher);
                self.hash_task(*task, hasher);
                for branch in branches {
                    self.hash_cursor(branch, hasher);
                }
            }
            Some(Work::FanOut(items)) => {
                let list = self.tables.lists.get(&items.first).and_then(|list| list.as_array());
                (items.started, items.tolerated, list.map(|list| list.len())).hash(hasher);
                for task in &items.active {
                    self.hash_task(*task, hasher);
                    if let Some(child) = items.children.get(task) {
                        self.hash_frame(child, hasher);
                    }
                }
            }
        }
    }

    fn hash_task(&self, id: u64, hasher: &mut impl Hasher) {
        let Some(task) = self.tables.tasks.get(&id) else { return };
        let error = task.visit.error.as_ref().map(|error| (error.class, error.in_doubt));
        (discriminant::<Phase>(&task.phase), task.visit.status, error, task.falling_back, task.dismissed).hash(hasher);
        task.condition_held.hash(hasher);
    }
}

fn deadlines_of_frame<'a>(frame: &'a mut Frame, found: &mut Vec<&'a mut Timestamp>) {
    if let Some(closing) = &mut frame.closing {
        return deadlines_under_cursor(&mut closing.finally, found);
    }
    if let Some(deadline) = &mut frame.deadline
        && !frame.expired
    {
        found.push(deadline);
    }
    deadlines_under_cursor(&mut frame.main, found);
}

fn deadlines_under_cursor<'a>(cursor: &'a mut Cursor, found: &mut Vec<&'a mut Timestamp>) {
    match &mut cursor.work {
        Some(Work::One { child: Some(child), .. }) => deadlines_of_frame(child, found),
        Some(Work::Parallel { branches, .. }) => {
            for branch in branches {
                deadlines_under_cursor(branch, found);
            }
        }
        Some(Work::FanOut(items)) => {
            for child in items.children.values_mut() {
                deadlines_of_frame(child, found);
            }
        }
        _ => {}
    }
}
