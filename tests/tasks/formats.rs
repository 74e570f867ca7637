//! Volumes that earlier versions wrote. Never change those in `tests/formats`: add new ones.

use crate::common::sh;
use crate::recipes::{ENGINE, RECIPE};
use crate::task::Node;

fn node_with(volume: &str) -> Node {
    let node = Node::new();
    let stored = format!("{}/tests/formats/{volume}/.", env!("CARGO_MANIFEST_DIR"));
    sh(r#"cp -r "$1" "$2""#, &[&stored, &node.path("volume")]);
    node
}

#[test]
#[ignore = "needs root"]
fn a_members_volume_of_version_1_resumes_with_its_data() {
    let node = node_with("member-volume-1");
    std::fs::write(node.path("recipe.toml"), RECIPE).unwrap();
    node.start_recipe("", &ENGINE).await_reason("serving");
    assert_eq!(node.journal(), ["bootstrap as member-1", "resume as member-1"]);
}

#[test]
#[ignore = "needs root"]
fn a_volume_of_single_of_version_1_gives_the_next_lease() {
    let node = node_with("single-volume-1");
    let options = format!("--driver single --volume {}", node.path("volume").display());
    let task =
        node.start(&options, &["sh", "-c", "echo $(cat volume/state) $SLOTINIT_LEASE >journal"]);
    assert_eq!((task.wait(), node.journal()), (0, vec!["saved 2".into()]));
}
