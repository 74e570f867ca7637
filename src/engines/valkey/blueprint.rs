//! How a stack file runs Valkey or Redis.

use crate::engines::Blueprint;

pub const VALKEY: Blueprint = Blueprint {
    driver: "valkey",
    title: "Valkey",
    dockerfile: include_str!("../../../images/valkey/Dockerfile"),
    images: &["valkey"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 6379,
    primary_port: 6380,
    needs_forward: true,
    writes_go_to_primary: true,
    ports: "port 6380 is the primary, and port 26379 tells Sentinel's clients of it, as mymaster",
    password: "VALKEY_PASSWORD",
    password_option: Some("--requirepass"),
    defaults: &[],
    variables: &[
        "REDIS_PASSWORD",
        "ALLOW_EMPTY_PASSWORD",
        "VALKEY_EXTRA_FLAGS",
        "VALKEY_ALLOW_UNSAFE",
        "REDIS_ALLOW_UNSAFE",
    ],
    preview: None,
    instead_of_adopt: None,
};

pub const REDIS: Blueprint = Blueprint {
    driver: "redis",
    title: "Redis",
    dockerfile: include_str!("../../../images/redis/Dockerfile"),
    images: &["redis"],
    password: "REDIS_PASSWORD",
    ..VALKEY
};
