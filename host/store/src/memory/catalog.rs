//! One tenant's components and flows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{ComponentRow, ExpectedVersion, FlowRow, PLUGIN_MARK, Result};
use crate::pins::Listing;

/// Sorts by name and then newest first.
type Version = (String, Reverse<u32>);

#[derive(Debug, Clone, Default)]
pub(super) struct Catalog {
    components: BTreeMap<Version, (ComponentRow, Arc<[u8]>)>,
    /// By digest.
    signatures: BTreeMap<String, String>,
    flows: BTreeMap<Version, (FlowRow, String)>,
    /// The last version of each flow, deleted or not.
    last_versions: BTreeMap<String, u32>,
}

impl Catalog {
    /// What it counts for in the tenant's usage.
    pub(super) fn bytes(&self) -> i64 {
        let components: i64 = self.components.values().map(|(row, _)| row.size).sum();
        let flows: usize = self.flows.values().map(|(row, source)| source.len() + row.pins.len()).sum();
        let signatures: usize = self.signatures.values().map(String::len).sum();
        components + (flows + signatures) as i64
    }

    pub(super) fn components(&self, name: Option<&str>) -> Vec<ComponentRow> {
        let rows = self.components.values().map(|(row, _)| row);
        rows.filter(|row| name.map_or(!row.name.starts_with(PLUGIN_MARK), |name| row.name == name)).cloned().collect()
    }

    pub(super) fn newest_components(&self, prefix: &str, after: &str, limit: u32) -> Vec<ComponentRow> {
        let rows = self.components.values().map(|(row, _)| row);
        let mut rows: Vec<_> =
            rows.filter(|row| row.name.starts_with(prefix) && row.name.as_str() > after).cloned().collect();
        rows.dedup_by(|older, newer| older.name == newer.name);
        rows.truncate(limit as usize);
        rows
    }

    pub(super) fn component_size(&self, digest: &str) -> Option<u64> {
        self.components.values().find(|(row, _)| row.digest == digest).map(|(row, _)| row.size as u64)
    }

    pub(super) fn remove_version(&mut self, name: &str, version: u32) -> Result<()> {
        let mut listing = self.listing();
        listing.components.extend(self.components.remove(&(name.into(), Reverse(version))).map(|(row, _)| row));
        self.drop_unused_signatures();
        listing.check_removing_component(name)
    }

    fn drop_unused_signatures(&mut self) {
        self.signatures.retain(|digest, _| self.components.values().any(|(row, _)| row.digest == *digest));
    }

    fn listing(&self) -> Listing {
        Listing { components: self.components(None), flows: self.flows(None) }
    }

    pub(super) fn add_component(
        &mut self,
        row: &ComponentRow,
        bytes: &[u8],
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        let newest = match self.components(Some(&row.name)).into_iter().next() {
            Some(newest) if newest.covers(&row.digest, row.for_deploy) => return Ok(newest),
            newest => newest.map(|newest| newest.version),
        };
        expected.check(&row.name, newest)?;
        let version = newest.unwrap_or(0) + 1;
        let added = ComponentRow { version, ..row.clone() };
        self.components.insert((row.name.clone(), Reverse(version)), (added.clone(), bytes.into()));
        Ok(added)
    }

    pub(super) fn component_bytes(&self, digest: &str) -> Option<Vec<u8>> {
        self.components.values().find(|(row, _)| row.digest == digest).map(|(_, bytes)| bytes.to_vec())
    }

    pub(super) fn remove_component(&mut self, name: &str) -> Result<()> {
        self.listing().check_removing_component(name)?;
        self.components.retain(|(other, _), _| other != name);
        self.drop_unused_signatures();
        Ok(())
    }

    pub(super) fn signature(&self, digest: &str) -> Option<String> {
        self.signatures.get(digest).cloned()
    }

    pub(super) fn add_signature(&mut self, digest: &str, signature: &str) {
        if self.component_size(digest).is_some() {
            self.signatures.entry(digest.into()).or_insert_with(|| signature.into());
        }
    }

    pub(super) fn flows(&self, name: Option<&str>) -> Vec<FlowRow> {
        let rows = self.flows.values().map(|(row, _)| row);
        rows.filter(|row| name.is_none_or(|name| row.name == name)).cloned().collect()
    }

    pub(super) fn flow(&self, name: &str, version: Option<u32>) -> Option<(FlowRow, String)> {
        let is_wanted = |row: &FlowRow| row.name == name && version.is_none_or(|version| row.version == version);
        self.flows.values().find(|(row, _)| is_wanted(row)).cloned()
    }

    pub(super) fn add_flow(
        &mut self,
        name: &str,
        source: &str,
        pins: &str,
        at: Timestamp,
        expected: ExpectedVersion,
    ) -> Result<()> {
        let newest = self.flow(name, None);
        if newest.as_ref().is_some_and(|(row, text)| row.pins == pins && text == source) {
            return Ok(());
        }
        expected.check(name, newest.map(|(row, _)| row.version))?;
        self.listing().check_adding_flow(pins)?;
        let version = self.last_versions.entry(name.into()).or_default();
        *version += 1;
        let row = FlowRow { name: name.into(), version: *version, at, pins: pins.into() };
        self.flows.insert((name.into(), Reverse(*version)), (row, source.into()));
        Ok(())
    }

    pub(super) fn remove_flow(&mut self, name: &str) -> Result<()> {
        self.listing().check_removing_flow(name)?;
        self.flows.retain(|(other, _), _| other != name);
        Ok(())
    }
}
