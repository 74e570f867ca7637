//! How a stack file runs MongoDB.

use crate::engines::Blueprint;

pub const MONGODB: Blueprint = Blueprint {
    driver: "mongodb",
    title: "A MongoDB replica set",
    dockerfile: include_str!("../../../images/mongodb/Dockerfile"),
    images: &["mongo", "mongodb"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 27017,
    primary_port: 27018,
    needs_forward: true,
    writes_go_to_primary: false,
    ports: "port 27017 leads to the set rs0, and port 27018 is its primary",
    password: "MONGO_INITDB_ROOT_PASSWORD",
    password_option: None,
    defaults: &[("MONGO_INITDB_ROOT_USERNAME", "root")],
    variables: &["MONGO_INITDB_DATABASE", "MONGO_ALLOW_UNSAFE"],
    preview: None,
    instead_of_adopt: None,
};
