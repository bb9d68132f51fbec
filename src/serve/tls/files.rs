//! `--tls-cert` and `--tls-key`. They are polled, because inotify misses the symlink swap of a mounted Secret.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    Served,
    pair::{BadPair, Pair},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_FILE: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {flag} {path:?}: {cause}")]
    Unreadable { flag: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot use --tls-cert {cert:?} with --tls-key {key:?}: {cause}")]
    Unusable { cert: PathBuf, key: PathBuf, cause: BadPair },
}

pub struct Files {
    cert: PathBuf,
    key: PathBuf,
    served: Arc<Served>,
    loaded: Option<(Vec<u8>, Vec<u8>)>,
}

impl Files {
    pub fn open(cert: PathBuf, key: PathBuf, served: Arc<Served>) -> Result<Self, Error> {
        let mut files = Self { cert, key, served, loaded: None };
        files.reload().map(|()| files)
    }

    pub async fn keep_fresh(mut self) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let error = self.reload().err().map(|error| error.to_string());
            if error.is_some() && error != last_error {
                tracing::warn!(error, "keeping the last good certificate");
            }
            last_error = error;
        }
    }

    fn reload(&mut self) -> Result<(), Error> {
        let contents = (read("--tls-cert", &self.cert)?, read("--tls-key", &self.key)?);
        if self.loaded.as_ref() != Some(&contents) {
            let unusable = |cause: BadPair| Error::Unusable { cert: self.cert.clone(), key: self.key.clone(), cause };
            self.served.set(Pair::from_pem(&contents.0, &contents.1, jiff::Timestamp::now()).map_err(unusable)?);
            self.loaded = Some(contents);
        }
        Ok(())
    }
}

fn read(flag: &'static str, path: &Path) -> Result<Vec<u8>, Error> {
    let mut contents = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut contents)) {
        Ok(size) if size as u64 > MAX_FILE => Err(io::Error::other("it is over 1 MiB")),
        result => result.map(|_| contents),
    }
    .map_err(|cause| Error::Unreadable { flag, path: path.to_owned(), cause })
}
