//! How a stack file runs NATS.

use crate::engines::Blueprint;

pub const NATS: Blueprint = Blueprint {
    driver: "nats",
    title: "NATS with JetStream",
    dockerfile: include_str!("../../../images/nats/Dockerfile"),
    images: &["nats"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 4222,
    primary_port: 4223,
    needs_forward: true,
    writes_go_to_primary: false,
    ports: "port 4222 is any member, and port 4223 is always the same one",
    password: "NATS_PASSWORD",
    password_option: None,
    defaults: &[],
    variables: &["NATS_USER", "NATS_CONFIG", "NATS_TLS", "NATS_ALLOW_UNSAFE"],
    preview: None,
    instead_of_adopt: Some("Move each stream with `nats stream backup` and `nats stream restore`"),
};
