//! Starts work that runs beside its caller.
//!
//! The runtime's code is compiled anew for each type of future that it is given. Boxed futures have
//! one type, which makes the binary about 100 kB smaller.

use std::pin::Pin;

use tokio::task::{JoinHandle, JoinSet};

fn boxed<'a, T>(
    work: impl Future<Output = T> + Send + 'a,
) -> Pin<Box<dyn Future<Output = T> + Send + 'a>> {
    Box::pin(work)
}

/// The work goes on also if its handle is dropped.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(boxed(work))
}

/// The work ends when the set is dropped.
pub fn spawn_in<T: Send + 'static>(
    set: &mut JoinSet<T>,
    work: impl Future<Output = T> + Send + 'static,
) {
    set.spawn(boxed(work));
}
