//! What depends on etcd's version.

use crate::engines::support::release_numbers;
use crate::error::EngineError;
use crate::storage::Version;

/// Earlier releases lack the options of `etcdutl` that a recovery needs.
const OLDEST: [u32; 3] = [3, 5, 10];
/// Before this one, anyone can compact the history or raise an alarm, even with authentication on.
const GUARDS_MAINTENANCE: [u32; 3] = [3, 5, 28];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Release([u32; 3]);

impl Release {
    /// `said` is the output of `etcd --version`.
    pub fn read(said: &str) -> Result<Self, EngineError> {
        let text = said.split_once("etcd Version:").and_then(|(_, rest)| rest.lines().next());
        let text = text
            .ok_or_else(|| {
                EngineError::config("the engine does not give its version. Mend the command")
            })?
            .trim();
        match release_numbers(text) {
            Some(release) if release >= OLDEST => Ok(Self(release)),
            _ => Err(EngineError::Config(format!(
                "etcd {text} is too old. Build the image on 3.5.10 or later"
            ))),
        }
    }

    pub fn series(self) -> Version {
        [self.0[0], self.0[1]]
    }

    pub fn guards_maintenance(self) -> bool {
        self.0 >= GUARDS_MAINTENANCE
    }

    /// etcd would look a caller's address up, which has no name before its task is healthy.
    pub fn skip_san_flag(self) -> &'static str {
        if self.series() >= [3, 6] {
            "--peer-skip-client-san-verification"
        } else {
            "--experimental-peer-skip-client-san-verification"
        }
    }

    /// etcd opens the data of its own series, and of the one before.
    pub fn can_open(self, [major, minor]: Version) -> Result<(), EngineError> {
        let [own_major, own_minor] = self.series();
        let facts = format!(
            "its data is that of etcd {major}.{minor}, and this image has {own_major}.{own_minor}"
        );
        if self.series() < [major, minor] {
            Err(EngineError::Config(format!("{facts}. Deploy {major}.{minor}")))
        } else if self.series() > [major, minor + 1] {
            Err(EngineError::Config(format!(
                "{facts}. Update every member to {major}.{} first",
                minor + 1
            )))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(text: &str) -> Result<Release, EngineError> {
        Release::read(&format!("etcd Version: {text}\nGit SHA: none\n"))
    }

    #[test]
    fn an_old_release_is_refused_and_a_new_one_gets_its_own_flag() {
        assert!(release("3.4.23").unwrap_err().to_string().contains("3.4.23 is too old"));
        assert!(release("3.5.9").is_err());
        assert!(release("3.5.16").unwrap().skip_san_flag().starts_with("--experimental-peer"));
        for text in ["3.6.0", "3.7.1", "3.8.0-alpha.0"] {
            assert!(release(text).unwrap().skip_san_flag().starts_with("--peer"));
        }
    }

    #[test]
    fn no_series_is_skipped() {
        let opens = |text, data| release(text).unwrap().can_open(data);
        assert_eq!((opens("3.6.14", [3, 5]), opens("3.6.14", [3, 6])), (Ok(()), Ok(())));
        assert!(opens("3.7.1", [3, 5]).unwrap_err().to_string().ends_with("to 3.6 first"));
        assert!(opens("3.5.16", [3, 6]).unwrap_err().to_string().ends_with("Deploy 3.6"));
    }
}
