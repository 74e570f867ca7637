//! slotinit: a container init that makes stateful programs safe on Docker Swarm.
mod agent;
#[cfg(test)]
mod checks;
mod cli;
mod crew;
mod decide;
mod doctor;
mod drivers;
mod failure;
mod forward;
mod log;
mod peers;
mod process;
mod random;
mod settings;
mod tally;
mod timing;
mod volume;

fn main() {
    // First of all, so that a stop signal during the start is not lost.
    process::hold_signals();
    let code = cli::dispatch(std::env::args_os().collect()).unwrap_or_else(|failure| {
        cli::complain(&failure);
        failure.exit_code()
    });
    std::process::exit(code.into());
}
