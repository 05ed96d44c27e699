//! The page's files, which are compiled in. They hold no data, so they need no key.

use std::hash::Hasher;
use std::sync::LazyLock;

use http::{HeaderValue, Response, StatusCode, header};
use include_dir::{Dir, File, include_dir};
use twox_hash::XxHash3_64;

use crate::reply::{self, PLAIN_TEXT, ReplyBody};

static WEB: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/web");

/// Each file's address begins with it. So a browser keeps the files for good, and an upgrade still shows at once.
static EDITION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = XxHash3_64::new();
    hash(&WEB, &mut hasher);
    format!("{:016x}", hasher.finish())
});

fn hash(folder: &Dir<'_>, hasher: &mut XxHash3_64) {
    folder.files().for_each(|file| hasher.write(file.contents()));
    folder.dirs().for_each(|inner| hash(inner, hasher));
}

pub fn index() -> Response<ReplyBody> {
    let page = WEB.get_file("index.html").and_then(File::contents_utf8).unwrap_or_default();
    cached(reply::whole(StatusCode::OK, "text/html; charset=utf-8", page.replace("EDITION", &EDITION)), "no-cache")
}

/// During an upgrade, a balancer may bring a request for another edition. It gets ours, but not to keep.
pub fn serve(address: &str) -> Response<ReplyBody> {
    let (edition, path) = address.split_once('/').unwrap_or_default();
    let Some(file) = WEB.get_file(path) else {
        return reply::whole(StatusCode::NOT_FOUND, PLAIN_TEXT, "The console has no such file.\n");
    };
    let content_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => PLAIN_TEXT,
    };
    let caching = if edition == *EDITION { "max-age=31536000, immutable" } else { "no-store" };
    cached(reply::whole(StatusCode::OK, content_type, file.contents()), caching)
}

fn cached(mut response: Response<ReplyBody>, how: &'static str) -> Response<ReplyBody> {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(how));
    response
}
