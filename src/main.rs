//! The `slotinit` command.

fn main() {
    std::process::exit(slotinit::run().into());
}
