//! What a member does with data that it cannot use. Each of these plays one order of events.

use super::Event::*;
use super::{A, B, C, FORM, State, THREE};
use crate::verify::fakes::Kind;

const KINDS: [Kind; 5] = [
    Kind::Group,
    Kind::Voters,
    Kind::Elected,
    Kind::Growing,
    Kind::Together { discounts_empty_votes: true },
];

fn cluster(kind: Kind) -> State {
    let mut state = State::blank(kind, &THREE);
    state.play(&FORM);
    state
}

/// Whether the host serves, and how many data sets have been set aside.
fn outcome(state: &State, host: usize) -> (bool, usize) {
    assert_eq!(state.fault(), None);
    (state.world.engines.takes_writes(host), state.world.engines.aside.len())
}

#[test]
fn garbled_data_is_set_aside_beside_a_majority_and_the_member_takes_a_copy() {
    for kind in KINDS {
        let mut state = cluster(kind);
        state.play(&[Garble(B), Boot(B), Settle]);
        assert_eq!(outcome(&state, B), (true, 1), "{kind:?}");
    }
}

#[test]
fn nothing_is_set_aside_until_the_copy_has_room() {
    for kind in KINDS {
        let mut state = cluster(kind);
        state.world.hosts[B].is_nearly_full = true;
        state.play(&[Garble(B), Boot(B), Settle]);
        assert_eq!(outcome(&state, B), (false, 0), "{kind:?}");
        state.world.hosts[B].is_nearly_full = false;
        state.play(&[Settle]);
        assert_eq!(outcome(&state, B), (true, 1), "{kind:?}");
    }
}

#[test]
fn an_image_that_cannot_open_the_data_leaves_it_to_the_old_one() {
    for kind in KINDS {
        let mut state = cluster(kind);
        let restart = [Crash(A), Crash(B), Crash(C), Boot(A), Boot(B), Boot(C), Settle];
        state.world.version = [2, 0];
        state.play(&restart);
        assert_eq!(outcome(&state, A), (false, 0), "{kind:?}");
        state.world.version = [1, 0];
        state.play(&restart);
        assert_eq!(outcome(&state, A), (true, 0), "{kind:?}");
    }
}
