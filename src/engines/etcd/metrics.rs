//! What a member tells anyone who asks, with no login.

use crate::error::EngineError;

#[derive(Debug, PartialEq)]
pub(super) struct Metrics {
    pub member_id: u64,
    pub has_leader: bool,
    /// That of the keys, as far as the member has applied its log.
    pub revision: Option<u64>,
}

impl Metrics {
    pub fn parse(page: &str) -> Result<Self, EngineError> {
        let after = |start| page.lines().find_map(|line| line.strip_prefix(start));
        let member_id = after("etcd_server_id{server_id=\"")
            .and_then(|rest| u64::from_str_radix(rest.split_once('"')?.0, 16).ok())
            .ok_or_else(|| EngineError::failed("the metrics lack the member's id"))?;
        let revision = after("etcd_debugging_mvcc_current_revision ");
        Ok(Self {
            member_id,
            has_leader: after("etcd_server_has_leader ") == Some("1"),
            revision: revision.and_then(|text| text.parse::<f64>().ok()).map(|it| it as u64),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_revision_is_exact_and_a_missing_one_is_not_zero() {
        let id = "etcd_server_id{server_id=\"ff\"} 1\n";
        let page = format!("etcd_debugging_mvcc_current_revision 3.000000007e+09\n{id}");
        assert_eq!(Metrics::parse(&page).unwrap().revision, Some(3_000_000_007));
        let bare = Metrics { member_id: 255, has_leader: false, revision: None };
        assert_eq!(Metrics::parse(id).unwrap(), bare);
    }
}
