//! Parsers for what people type into flags and variables.

use std::{net::SocketAddr, time::Duration};

use jiff::{Span, SpanRelativeTo};

use crate::{
    api::authority,
    policy::settings::{Mode, Selector},
    text::is_dns_subdomain,
};

/// Keeps every sum of a time and a duration in range.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    (duration.and_then(|duration| Duration::try_from(duration).ok()).filter(|duration| *duration <= LONGEST))
        .ok_or_else(|| "write a duration with its unit, like 30s, 5m, 1h30m or 90d, and at most 100 years".to_owned())
}

pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| duration.as_secs() >= SECONDS)
        .ok_or_else(|| format!("it must be at least {SECONDS}s"))
}

pub fn mode(text: &str) -> Result<Mode, String> {
    (Mode::ALL.into_iter().find(|mode| mode.as_str().eq_ignore_ascii_case(text.trim())))
        .ok_or_else(|| "the modes are auto, taint, reject and audit".to_owned())
}

pub fn percent(text: &str) -> Result<u8, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|percent| *percent <= 100).ok_or_else(|| "write a whole number from 0 to 100".to_owned())
}

pub fn minors(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| "write a number of minor versions, like 1".to_owned())
}

/// Its variable would otherwise be ignored in silence.
pub fn removed_taint_prefix(_: &str) -> Result<String, &'static str> {
    Err("it was removed in 0.4.0. Unset it, and give the pods that tolerated that taint the guard's own keys; \
         nodes that are held under the old prefix are taken over")
}

pub fn label_key(text: &str) -> Result<String, &'static str> {
    let is_key = !text.contains(['=', '!', ',', '(']) && text.parse::<Selector>().is_ok();
    if is_key { Ok(text.trim().to_owned()) } else { Err("write a label's key alone, like example.com/pool") }
}

pub fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    if !is_dns_subdomain(&name) || name.contains('.') || name.len() > 63 {
        return Err("a namespace's name has up to 63 letters, digits and hyphens".to_owned());
    }
    Ok(name)
}

/// `https://HOST:PORT` or `HOST:PORT`, as `host:port`.
pub fn https_server(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    let url = if text.contains("://") { text } else { format!("https://{text}") };
    let is_bare = |url: &http::Uri| {
        let (host, written) =
            (url.host().unwrap_or_default(), url.authority().map_or("", |authority| authority.as_str()));
        let host_and_port = !host.is_empty() && (written == host || written == authority(url));
        url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none() && host_and_port
    };
    let url = url.parse::<http::Uri>().ok().filter(is_bare);
    url.as_ref()
        .map(authority)
        .ok_or_else(|| "write https://HOST:PORT, with no path, and an IPv6 address in brackets".to_owned())
}

/// `:8443` means every address, as it does for Kubernetes' own components.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let address = if text.starts_with(':') { format!("0.0.0.0{text}").parse() } else { text.parse() };
    address.map_err(|_| "write an IP address and a port, like 0.0.0.0:8443 or [::1]:8443".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_forgive_case_and_spaces() {
        for (text, seconds) in
            [("30s", 30), (" 5M\r\n", 300), ("1h30m", 5400), ("1.5h", 5400), ("2 days", 172_800), ("0s", 0)]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["30", "", "-5m", "1 month", "99999d", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_server_is_a_host_and_a_port_and_nothing_else() {
        for (text, server) in [
            ("https://192.0.2.1:6443", "192.0.2.1:6443"),
            (" HTTPS://API.example.com/ ", "api.example.com:443"),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443"),
        ] {
            assert_eq!(https_server(text).as_deref(), Ok(server));
        }
        for text in [
            "",
            "http://a",
            "https://a/b",
            "https://a?b",
            "https://u:p@a",
            "https://a:99999",
            "2001:db8::1",
            "https://:1",
        ] {
            assert!(https_server(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_values_read_like_their_clean_form() {
        assert_eq!(mode(" Reject\r"), Ok(Mode::Reject));
        assert_eq!(percent("25 %"), Ok(25));
        assert_eq!(listen_address(":1"), listen_address("0.0.0.0:1"));
        assert!(percent("0.5").is_err() && percent("101").is_err() && namespace("../a").is_err());
    }
}
