//! Passwords that follow their secrets.
//!
//! Beside each account, the engine's own data has a **note**: a salted hash of the password that
//! the stack gave last. The account is changed only when the stack's password no longer fits the
//! note. So one that was changed in the engine stays, and a restored backup brings its own note.

use async_trait::async_trait;
use sha2::Sha256;

use crate::config::secret::Secrets;
use crate::error::EngineError;
use crate::random;

/// As many as the engines use for their own hashes.
const ROUNDS: u32 = 4096;

/// What the stack says of one account. It has no `Debug`, so that no password can reach a log.
#[derive(Clone)]
pub struct Password {
    /// The account, as the engine's driver names it.
    pub account: String,
    /// `None` if the stack gives none. That takes no password away.
    pub text: Option<String>,
}

/// The accounts of a running engine, as its primary reaches them. Each change must replicate.
#[async_trait]
pub trait Accounts: Send + 'static {
    async fn note(&mut self, account: &str) -> Result<Option<String>, EngineError>;

    async fn keep_note(&mut self, account: &str, note: &str) -> Result<(), EngineError>;

    /// Returns false if there is no such account.
    async fn set_password(&mut self, account: &str, text: &str) -> Result<bool, EngineError>;
}

/// The passwords that this task was given.
#[derive(Clone, Default)]
pub struct Passwords(Option<Vec<Password>>);

impl Passwords {
    /// An engine with data needs none of them to run, so one that cannot be read only gets a warning.
    pub fn new(read: Result<Vec<Password>, EngineError>) -> Self {
        let warn = |why: &_| log::warn!("no password follows its secret, since {why}");
        Self(read.inspect_err(warn).ok())
    }

    /// It is the same in tasks that have the same passwords and the same first secret.
    pub fn stamp(&self, secrets: &Secrets) -> Option<String> {
        let all: Vec<_> = self.0.as_ref()?.iter().map(|it| (&it.account, &it.text)).collect();
        Some(hex::encode(&secrets.keys(&format!("slotinit passwords {all:?}"))[0][..16]))
    }

    /// Data without a note is new or adopted, and keeps the passwords that it has. The note is
    /// written last, so a change that was cut short is made again.
    pub async fn follow(&self, accounts: &mut dyn Accounts) -> Result<(), EngineError> {
        for password @ Password { account, text } in self.0.iter().flatten() {
            let note = accounts.note(account).await?;
            if note.as_ref().is_some_and(|note| password.fits(note)) {
                continue;
            }
            if let Some(text) = text.as_ref().filter(|_| note.is_some()) {
                if accounts.set_password(account, text).await? {
                    log::info!("{account} now has the password that the stack gives");
                } else {
                    log::warn!("the stack has a new password for {account}, which is no account");
                }
            }
            accounts
                .keep_note(account, &password.note(&format!("{:016x}", random::number())))
                .await?;
        }
        Ok(())
    }
}

impl Password {
    fn note(&self, salt: &str) -> String {
        let text = self.text.as_deref().unwrap_or_default();
        let hash =
            pbkdf2::pbkdf2_hmac_array::<Sha256, 16>(text.as_bytes(), salt.as_bytes(), ROUNDS);
        format!("{salt}-{}", hex::encode(hash))
    }

    fn fits(&self, note: &str) -> bool {
        note.split_once('-').is_some_and(|(salt, _)| self.note(salt) == note)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Engine {
        note: Option<String>,
        password: String,
    }

    #[async_trait]
    impl Accounts for Engine {
        async fn note(&mut self, _: &str) -> Result<Option<String>, EngineError> {
            Ok(self.note.clone())
        }

        async fn keep_note(&mut self, _: &str, note: &str) -> Result<(), EngineError> {
            self.note = Some(note.into());
            Ok(())
        }

        async fn set_password(&mut self, _: &str, text: &str) -> Result<bool, EngineError> {
            self.password = text.into();
            Ok(true)
        }
    }

    impl Engine {
        fn after_deploy(&mut self, text: Option<&str>) -> &str {
            let given = vec![Password { account: "root".into(), text: text.map(Into::into) }];
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(Passwords::new(Ok(given)).follow(self)).unwrap();
            &self.password
        }
    }

    #[test]
    fn only_a_change_of_the_stacks_password_changes_the_account() {
        let mut engine = Engine { password: "adopted".into(), ..Engine::default() };
        assert_eq!(engine.after_deploy(Some("first")), "adopted");
        assert_eq!(engine.after_deploy(Some("second")), "second");
        engine.password = "by hand".into();
        assert_eq!(engine.after_deploy(Some("second")), "by hand");
        assert_eq!(engine.after_deploy(Some("first")), "first");
        assert_eq!(engine.after_deploy(None), "first");
        assert_eq!(engine.after_deploy(Some("third")), "third");
    }
}
