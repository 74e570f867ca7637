//! How a stack file runs RabbitMQ.

use crate::engines::Blueprint;

pub const RABBITMQ: Blueprint = Blueprint {
    driver: "rabbitmq",
    title: "RabbitMQ",
    dockerfile: include_str!("../../../images/rabbitmq/Dockerfile"),
    images: &["rabbitmq"],
    volumes: &[super::PROFILE.volume],
    data_variable: None,
    port: 5672,
    primary_port: 5673,
    needs_forward: true,
    writes_go_to_primary: false,
    ports: "port 5672 is any member, and port 5673 is always the same one",
    password: "RABBITMQ_DEFAULT_PASS",
    password_option: None,
    defaults: &[],
    variables: &["RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_VHOST", "RABBITMQ_ALLOW_UNSAFE"],
    preview: None,
    instead_of_adopt: Some(
        "Import the old node's definitions, and move its messages with a shovel",
    ),
};
