//! `--tls-cert` and `--tls-key`. They are polled, because inotify misses the symlink swap of a mounted Secret.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Served,
    flaw::Flaw,
    pair::{BadPair, Pair},
};
use crate::{
    api::Client,
    failure::LastingFailure,
    serve::configuration::{Configuration, Configurations},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// For an expiry. New files and configurations are inspected at once.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(2);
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
    client: Client,
    served: Arc<Served>,
    loaded: Option<Loaded>,
}

struct Loaded {
    contents: (Vec<u8>, Vec<u8>),
    pair: Pair,
}

impl Files {
    pub async fn open(cert: PathBuf, key: PathBuf, client: &Client, served: Arc<Served>) -> Result<Self, Error> {
        let client = client.within(DEADLINE);
        let mut files = Self { cert, key, client, served, loaded: None };
        // Any answer tells the client the cluster's time, by which the certificate is judged.
        _ = files.client.fetch("/version").await;
        files.reload()?;
        Ok(files)
    }

    pub async fn keep_fresh(mut self, mut configurations: Configurations) {
        let mut unusable = LastingFailure::new("keeping the last good certificate");
        let mut flawed = LastingFailure::new("apiservers will refuse the serving certificate");
        loop {
            let verdict = self.inspect(configurations.borrow_and_update().as_deref().unwrap_or_default());
            flawed.note(&verdict);
            *self.served.flaw.write() = verdict.err();

            let inspected = Instant::now();
            while inspected.elapsed() < INSPECTION_INTERVAL {
                tokio::time::sleep(POLL_INTERVAL).await;
                let reloaded = self.reload();
                unusable.note(&reloaded);
                if matches!(reloaded, Ok(true)) || configurations.has_changed().is_ok_and(|changed| changed) {
                    break;
                }
            }
        }
    }

    /// Whether it loaded a new pair.
    fn reload(&mut self) -> Result<bool, Error> {
        let contents = (read("--tls-cert", &self.cert)?, read("--tls-key", &self.key)?);
        if self.loaded.as_ref().is_some_and(|loaded| loaded.contents == contents) {
            return Ok(false);
        }
        let unusable = |cause: BadPair| Error::Unusable { cert: self.cert.clone(), key: self.key.clone(), cause };
        let pair = Pair::from_pem(&contents.0, &contents.1).map_err(unusable)?;
        let now = self.client.now();
        let has_a_good_one = self.loaded.as_ref().is_some_and(|loaded| loaded.pair.check(now).is_ok());
        match pair.check(now) {
            Err(flaw) if has_a_good_one || matches!(flaw, Flaw::Expired(_)) => return Err(unusable(flaw.into())),
            // With nothing better, the guard runs on it: the controller still works, and `status` shows the flaw.
            Err(_) | Ok(()) => self.served.set(pair.clone()),
        }
        self.loaded = Some(Loaded { contents, pair });
        Ok(true)
    }

    fn inspect(&self, configurations: &[Configuration]) -> Result<(), Flaw> {
        let Some(Loaded { pair, .. }) = &self.loaded else { return Ok(()) };
        pair.check(self.client.now())?;
        for configuration in configurations {
            configuration.host_names().try_for_each(|host| pair.check_name(&host))?;
            configuration.bundles().try_for_each(|bundle| pair.check_trust(bundle))?;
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

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};
    use serde_json::json;
    use tempfile::TempDir;
    use tokio::time::sleep;

    use super::*;
    use crate::{
        api::scripted::{Answer, Scripted},
        serve::guard::Guard,
    };

    const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard";

    /// Valid for the guard's Service in namespace `n`, from one new year to another.
    fn write_pair(directory: &TempDir, from: i32, until: i32) {
        let mut params = CertificateParams::new(["kube-skew-guard.n.svc".to_owned()]).unwrap();
        params.not_before = rcgen::date_time_ymd(from, 1, 1);
        params.not_after = rcgen::date_time_ymd(until, 1, 1);
        let key = KeyPair::generate().unwrap();
        std::fs::write(directory.path().join("tls.crt"), params.self_signed(&key).unwrap().pem()).unwrap();
        std::fs::write(directory.path().join("tls.key"), key.serialize_pem()).unwrap();
    }

    async fn start(server: &Scripted, directory: &TempDir) -> Result<Arc<Served>, Error> {
        let [cert, key] = ["tls.crt", "tls.key"].map(|name| directory.path().join(name));
        let served = Arc::new(Served::default());
        let files = Files::open(cert, key, &server.client_at("192.0.2.1:443"), served.clone()).await?;
        let guard = Guard::start(server).await;
        tokio::spawn(async move {
            files.keep_fresh(guard.configurations.clone()).await;
            drop(guard);
        });
        sleep(POLL_INTERVAL / 2).await;
        Ok(served)
    }

    #[tokio::test(start_paused = true)]
    async fn a_pair_that_is_not_yet_valid_is_served_only_for_want_of_a_good_one_and_an_expired_one_never() {
        let (server, directory) = (Scripted::new(), TempDir::new().unwrap());
        server.always("GET", Answer::status(403));
        write_pair(&directory, 2000, 2001);
        assert!(start(&server, &directory).await.unwrap_err().to_string().contains("expired at 2001"));

        write_pair(&directory, 3000, 3001);
        let served = start(&server, &directory).await.unwrap();
        assert!(matches!(served.flaw(), Some(Flaw::NotYetValid(_))));
        for from in [2000, 3000] {
            write_pair(&directory, from, from + 900);
            sleep(POLL_INTERVAL).await;
            assert_eq!((served.flaw(), served.expiry()), (None, "2900-01-01T00:00:00Z".parse().ok()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_flaw_follows_the_name_that_the_configuration_calls_and_outlasts_a_failed_read() {
        let (server, directory) = (Scripted::new(), TempDir::new().unwrap());
        let call_in = |namespace| {
            let service = json!({ "name": "kube-skew-guard", "namespace": namespace, "path": "/a" });
            server.put(WEBHOOK, json!({ "webhooks": [{ "clientConfig": { "service": service } }] }));
        };
        call_in("other");
        write_pair(&directory, 2000, 3000);
        let served = start(&server, &directory).await.unwrap();
        server.once(&format!("GET {WEBHOOK}"), Answer::status(500));
        call_in("other");
        sleep(INSPECTION_INTERVAL).await;
        assert_eq!(served.flaw(), Some(Flaw::LacksName("kube-skew-guard.other.svc".into())));
        call_in("n");
        sleep(POLL_INTERVAL * 2).await;
        assert_eq!(served.flaw(), None);
    }
}
