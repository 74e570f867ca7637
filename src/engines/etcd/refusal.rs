//! etcd's error replies.
//!
//! The gateway's numbers are gRPC's, and each stands for many causes. Only the message tells those
//! apart, so it is read once, here, and gives the error the name that it has in etcd's source.

use crate::error::EngineError;

/// Each name, with words that only its message has.
const NAMES: &[(&str, &str)] = &[
    ("ErrAuthFailed", "authentication failed"),
    ("ErrAuthNotEnabled", "authentication is not enabled"),
    ("ErrUserEmpty", "user name is empty"),
    ("ErrInvalidAuthToken", "auth token"),
    ("ErrAuthOldRevision", "auth store"),
    ("ErrUserAlreadyExist", "user name already exists"),
    ("ErrRoleAlreadyExist", "role name already exists"),
    ("ErrUnhealthy", "unhealthy cluster"),
    ("ErrMemberLearnerNotReady", "in sync with leader"),
    ("ErrTooManyLearners", "too many learner"),
];

/// A message that slotinit does not know gets the HTTP status as its code.
pub(super) fn from_reply(status: &str, message: &str) -> EngineError {
    let known = NAMES.iter().find(|(_, words)| message.contains(words));
    let code = known.map_or(status, |(name, _)| name);
    EngineError::Refused { code: code.into(), text: message.into() }
}

pub(super) fn code(error: &EngineError) -> &str {
    match error {
        EngineError::Refused { code, .. } => code,
        _ => "",
    }
}

/// Whether etcd has answered, and slotinit's account is gone or has another password.
pub(super) fn is_locked_out(error: &EngineError) -> bool {
    code(error) == "ErrAuthFailed"
}

pub(super) fn is_auth_off(error: &EngineError) -> bool {
    code(error) == "ErrAuthNotEnabled"
}

pub(super) fn needs_login(error: &EngineError) -> bool {
    matches!(code(error), "ErrUserEmpty" | "ErrInvalidAuthToken" | "ErrAuthOldRevision")
}

pub(super) fn exists_already(error: &EngineError) -> bool {
    matches!(code(error), "ErrUserAlreadyExist" | "ErrRoleAlreadyExist")
}

/// Whether etcd holds that too few voters are connected for a change of the members.
pub(super) fn is_unhealthy(error: &EngineError) -> bool {
    code(error) == "ErrUnhealthy"
}

/// etcd wants each voter to have been connected for 5 s, a learner to have caught up, and only one
/// learner at a time.
pub(super) fn is_too_early(error: &EngineError) -> bool {
    is_unhealthy(error) || matches!(code(error), "ErrMemberLearnerNotReady" | "ErrTooManyLearners")
}
