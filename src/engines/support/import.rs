//! A backup that only a running engine can take in.
//!
//! A restore leaves it as the only entry of the data folder. The founder moves it out of the engine's
//! way, starts empty, and imports it before it opens.

use std::io;
use std::path::PathBuf;

use crate::engines::{StartMode, StartSpec};
use crate::storage::SeatDir;

pub const NAME: &str = "slotinit-import";

fn place(seat: &SeatDir) -> PathBuf {
    seat.path().join(NAME)
}

/// It comes before each start.
pub async fn make_way(seat: &SeatDir, spec: &StartSpec) -> io::Result<()> {
    let restored = seat.data().join(NAME);
    if seat.exists(restored.clone()).await? {
        forget(seat).await?;
        seat.rename(restored, place(seat)).await
    } else if spec.mode == StartMode::Join {
        forget(seat).await
    } else {
        Ok(())
    }
}

/// Where the backup is, if there is one to import.
pub async fn waiting(seat: &SeatDir) -> io::Result<Option<PathBuf>> {
    Ok(seat.exists(place(seat)).await?.then(|| place(seat)))
}

/// It comes after the import, and before an empty cluster is founded on the seat.
pub async fn forget(seat: &SeatDir) -> io::Result<()> {
    seat.remove(vec![place(seat)]).await
}
