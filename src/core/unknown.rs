//! The fields that a newer slotinit has written, and that this one only carries along.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

/// Each field's name, and its value as text that only `formats` reads.
///
/// All values of this type are equal, so that no decision can depend on one. Otherwise two copies
/// of one history would differ once an older member had dropped a field from its own. That would
/// look like a new epoch, and two members could copy a registry from each other for ever.
#[derive(Clone, Debug, Default)]
pub struct Unknown(pub BTreeMap<String, String>);

impl PartialEq for Unknown {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Unknown {}

impl PartialOrd for Unknown {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Unknown {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl Hash for Unknown {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
