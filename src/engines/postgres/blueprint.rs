//! How a stack file runs PostgreSQL.

use crate::engines::Blueprint;

pub const POSTGRES: Blueprint = Blueprint {
    driver: "postgres",
    title: "PostgreSQL",
    dockerfile: include_str!("../../../images/postgres/Dockerfile"),
    images: &["postgres", "postgresql", "pgvector", "postgis", "timescaledb"],
    volumes: &[super::volume::UP_TO_17, super::volume::FROM_18],
    data_variable: Some("PGDATA"),
    port: 5432,
    primary_port: 5433,
    needs_forward: false,
    writes_go_to_primary: true,
    ports: "port 5433 is the primary, and port 5434 a standby",
    password: "POSTGRES_PASSWORD",
    password_option: None,
    defaults: &[],
    variables: &[
        "POSTGRES_USER",
        "POSTGRES_DB",
        "POSTGRES_INITDB_ARGS",
        "POSTGRES_HOST_AUTH_METHOD",
        "POSTGRES_REWIND",
        "POSTGRES_ALLOW_UNSAFE",
    ],
    preview: None,
    instead_of_adopt: None,
};
