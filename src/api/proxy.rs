//! Which proxy leads to an address, by the rules of Go, which kubectl has. Those of kube and hyper differ.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::{Error, authority};

/// The default is to use none.
#[derive(Clone, Default)]
pub struct Proxies {
    /// The kubeconfig's `proxy-url`, which holds for every address.
    configured: Option<String>,
    https: Option<String>,
    http: Option<String>,
    exceptions: String,
}

impl Proxies {
    pub fn new(configured: Option<String>, variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let read = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
        let exceptions = read("NO_PROXY").unwrap_or_default().to_lowercase();
        Self { configured, https: read("HTTPS_PROXY"), http: read("HTTP_PROXY"), exceptions }
    }

    pub fn leading_to(&self, server: &Uri) -> Result<Option<Uri>, Error> {
        let (source, proxy) = match &self.configured {
            Some(_) => ("proxy-url", &self.configured),
            None if self.is_exempt(&authority(server)) => return Ok(None),
            None if server.scheme_str() == Some("http") => ("HTTP_PROXY", &self.http),
            None => ("HTTPS_PROXY", &self.https),
        };
        let Some(proxy) = proxy.as_deref().map(str::trim) else { return Ok(None) };
        let url = if proxy.contains("://") { proxy.parse::<Uri>() } else { format!("http://{proxy}").parse() };
        // Without the value, which may hold a password.
        match url {
            Ok(url) if matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")) => Ok(Some(url)),
            _ => Err(Error::Setup(format!("{source} is not an http://, https:// or socks5:// URL"))),
        }
    }

    fn is_exempt(&self, address: &str) -> bool {
        let (host, port) = split_port(address);
        let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
        let covers = |entry: &str| {
            let (name, only_port) = split_port(entry);
            let host_matches = match (ip, entry.parse::<IpNet>()) {
                (Some(ip), Ok(network)) => return network.contains(&ip),
                (Some(ip), _) => name.parse::<IpAddr>().is_ok_and(|listed| listed.to_canonical() == ip),
                (None, _) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                    Some(parent) => host.ends_with(&format!(".{parent}")),
                    None => host == name || host.ends_with(&format!(".{name}")),
                },
            };
            entry == "*" || (host_matches && only_port.is_none_or(|only| Some(only) == port))
        };
        host == "localhost"
            || ip.is_some_and(|ip| ip.is_loopback())
            || self.exceptions.split(',').map(str::trim).filter(|entry| !entry.is_empty()).any(covers)
    }
}

fn split_port(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host.trim_matches(['[', ']']), Some(port)),
        _ => (address, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(configured: Option<&str>, variables: &[(&str, &str)], server: &str) -> Result<Option<String>, Error> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let chosen = Proxies::new(configured.map(Into::into), variable).leading_to(&server.parse().unwrap())?;
        Ok(chosen.map(|url| url.to_string()))
    }

    #[test]
    fn exceptions_are_read_as_go_reads_them() {
        for (exceptions, server, direct) in [
            ("192.0.2.1,", "192.0.2.1:6443", true),
            ("192.0.2.1,", "192.0.2.2:6443", false),
            (" , not a host!, 192.0.2.0/24", "192.0.2.2:6443", true),
            ("192.0.2.1:443", "192.0.2.1", true),
            ("192.0.2.1:443", "192.0.2.1:6443", false),
            ("2.1", "192.0.2.1", false),
            ("2001:DB8::1", "[2001:db8:0::1]:6443", true),
            ("[2001:db8::1]:443", "[2001:db8::1]:6443", false),
            ("2001:db8::/32", "[2001:db8::1]", true),
            ("Example.com", "api.EXAMPLE.com", true),
            ("example.com", "example.com", true),
            ("example.com", "badexample.com", false),
            (".example.com", "example.com", false),
            ("*.example.com:443", "api.example.com", true),
            ("a, *", "example.com", true),
            ("", "localhost:6443", true),
            ("", "127.0.0.2", true),
            ("", "[::1]", true),
            (",", "example.com.", false),
        ] {
            let variables = [("HTTPS_PROXY", "p:3128"), ("NO_PROXY", ""), ("no_proxy", exceptions)];
            let expected = (!direct).then(|| "http://p:3128/".to_owned());
            assert_eq!(
                proxy(None, &variables, &format!("https://{server}")).unwrap(),
                expected,
                "{exceptions} {server}"
            );
        }
    }

    #[test]
    fn the_kubeconfig_overrides_the_variables_and_each_scheme_has_its_own() {
        let variables = [("https_proxy", "ftp://me:secret@p"), ("NO_PROXY", "exempt")];
        assert_eq!(proxy(Some("socks5://own"), &variables, "https://exempt").unwrap().unwrap(), "socks5://own/");
        assert_eq!(proxy(None, &variables, "http://plain").unwrap(), None);
        let error = proxy(None, &variables, "https://other").unwrap_err().to_string();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"), "{error}");
    }
}
