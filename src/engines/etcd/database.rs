//! Single values from etcd's database, which is a bbolt file. No tool of the image prints them.
//!
//! The file is a tree of pages. Its keys are the names of buckets, each of which is a tree again.

use std::io;

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEAD: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u64 = 1;
const BUCKET_HEAD: usize = 16;
/// No tree of a whole file is deeper, and no page with etcd's own values is larger.
const DEEPEST: usize = 16;
const LARGEST_PAGE: u64 = 1 << 20;

/// `read` takes an offset and a length. A damaged file gives [`io::ErrorKind::InvalidData`].
pub(super) async fn get(
    bucket: &str,
    key: &str,
    read: impl AsyncFn(u64, u64) -> io::Result<Vec<u8>>,
) -> io::Result<Option<Vec<u8>>> {
    let first = read(0, 80).await?;
    let page_size = number(&first, 24, 4)?;
    // Commits write the first two pages in turn.
    let roots = [root(&first), root(&read(page_size, 80).await?)];
    let (_, root) = roots.into_iter().flatten().max().ok_or_else(damaged)?;
    let page = async |id: u64| {
        let offset = id.checked_mul(page_size).ok_or_else(damaged)?;
        let pages = 1 + number(&read(offset, PAGE_HEAD as u64).await?, 12, 4)?;
        read(offset, (pages * page_size).min(LARGEST_PAGE)).await
    };
    let Some(bucket) = find(page(root).await?, bucket, &page).await? else { return Ok(None) };
    let top = match number(&bucket, 0, 8)? {
        // A small bucket has its only page in place.
        0 => bucket.get(BUCKET_HEAD..).ok_or_else(damaged)?.to_vec(),
        id => page(id).await?,
    };
    find(top, key, &page).await
}

/// The commit's number and its top page.
fn root(meta: &[u8]) -> Option<(u64, u64)> {
    let field = |offset, size| number(meta, offset, size).ok();
    if field(16, 4)? != MAGIC {
        return None;
    }
    Some((field(64, 8)?, field(32, 8)?))
}

async fn find(
    mut page: Vec<u8>,
    wanted: &str,
    load: &impl AsyncFn(u64) -> io::Result<Vec<u8>>,
) -> io::Result<Option<Vec<u8>>> {
    for _ in 0..DEEPEST {
        let is_branch = number(&page, 8, 2)? == BRANCH;
        let mut child = None;
        for index in 0..number(&page, 10, 2)? as usize {
            let element = PAGE_HEAD + index * ELEMENT;
            let field = |offset| number(&page, element + offset, 4).map(|it| it as usize);
            let bytes = |start, size| page.get(start..start + size).ok_or_else(damaged);
            if is_branch {
                if bytes(element + field(0)?, field(4)?)? <= wanted.as_bytes() {
                    child = Some(number(&page, element + 8, 8)?);
                }
            } else if bytes(element + field(4)?, field(8)?)? == wanted.as_bytes() {
                return Ok(Some(bytes(element + field(4)? + field(8)?, field(12)?)?.to_vec()));
            }
        }
        match child {
            Some(id) => page = load(id).await?,
            None => return Ok(None),
        }
    }
    Err(damaged())
}

fn number(bytes: &[u8], offset: usize, size: usize) -> io::Result<u64> {
    let digits = bytes.get(offset..offset + size).ok_or_else(damaged)?;
    Ok(digits.iter().rev().fold(0, |number, digit| number << 8 | u64::from(*digit)))
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "etcd's database is damaged")
}
