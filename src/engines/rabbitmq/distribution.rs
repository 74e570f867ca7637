//! TLS between the nodes. The engine's own tools connect as nodes do, and its streams take the same
//! settings.

use std::path::Path;

use crate::tls::{MEMBER, TRUSTED};

pub(super) const FILE: &str = "distribution.config";

/// The text of [`FILE`].
pub(super) fn options(private: &Path) -> String {
    let private = private.display();
    let both = format!(
        r#"{{certfile, "{private}/{MEMBER}"}}, {{keyfile, "{private}/{MEMBER}"}}, {{cacertfile, "{private}/{TRUSTED}"}}, {{verify, verify_peer}}"#
    );
    format!("[{{server, [{both}, {{fail_if_no_peer_cert, true}}]}}, {{client, [{both}]}}].\n")
}

/// The lines for the end of `rabbitmq-env.conf`. A user who has chosen a protocol keeps that.
pub(super) fn variables(private: &Path) -> String {
    let ours = format!("-proto_dist inet_tls -ssl_dist_optfile {}", private.join(FILE).display());
    let extend = |name| {
        format!(
            "RABBITMQ_{name}=${{RABBITMQ_{name}:-${{{name}-}}}}\n\
             case $RABBITMQ_{name} in *-proto_dist*) ;; *) RABBITMQ_{name}=\"$RABBITMQ_{name} {ours}\" ;; esac\n"
        )
    };
    ["SERVER_ADDITIONAL_ERL_ARGS", "CTL_ERL_ARGS"].map(extend).concat()
}
