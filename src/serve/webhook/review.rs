//! Reads an AdmissionReview in one pass, keeping only what a handler needs. kube's types would build the whole object.

use std::borrow::Cow;

use serde::Deserialize;

use super::body::Rejection;

pub const API_VERSION: &str = "admission.k8s.io/v1";
pub const KIND: &str = "AdmissionReview";
const MAX_UID: usize = 128;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request<'a> {
    pub uid: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub operation: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a, R> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    request: R,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Whole<'a, O> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    kind: GroupKind<'a>,
    #[serde(borrow)]
    operation: Cow<'a, str>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow, default)]
    namespace: Cow<'a, str>,
    dry_run: Option<bool>,
    object: O,
}

#[derive(Deserialize)]
struct GroupKind<'a> {
    #[serde(borrow, default)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

#[derive(Deserialize)]
struct UidOnly<'a> {
    #[serde(borrow)]
    uid: Cow<'a, str>,
}

/// With no object if only the uid could be read, which is enough to let it pass.
pub fn parse<'a, O: Deserialize<'a>>(body: &'a [u8]) -> Result<(Request<'a>, Option<O>), Rejection> {
    // Checked once here, the text need not be checked string by string.
    let body = str::from_utf8(body).map_err(|_| Rejection::NotAReview)?;
    let parsed = match request::<Whole<'a, O>>(body) {
        Some(Whole { uid, kind, operation, name, namespace, dry_run, object }) if kind.group.is_empty() => {
            (Request { uid, kind: kind.kind, operation, name, namespace, dry_run: dry_run == Some(true) }, Some(object))
        }
        _ => {
            let UidOnly { uid, .. } = request(body).ok_or(Rejection::NotAReview)?;
            (Request { uid, ..Request::default() }, None)
        }
    };
    if (1..=MAX_UID).contains(&parsed.0.uid.len()) { Ok(parsed) } else { Err(Rejection::NotAReview) }
}

fn request<'a, R: Deserialize<'a>>(body: &'a str) -> Option<R> {
    let review: Review<'a, R> = serde_json::from_str(body).ok()?;
    (review.api_version == API_VERSION && review.kind == KIND).then_some(review.request)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(request: &str) -> String {
        format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{request}}}"#)
    }

    #[test]
    fn what_is_not_a_review_is_refused() {
        let long_uid = review(&format!(r#"{{"uid":"{}"}}"#, "u".repeat(129)));
        let wrong_kind = review(r#"{"uid":"u"}"#).replace("AdmissionReview", "Pod");
        for body in
            ["", "null", "{}", &"[".repeat(100_000), &review("{}"), &review(r#"{"uid":7}"#), &long_uid, &wrong_kind]
        {
            assert_eq!(parse::<u8>(body.as_bytes()), Err(Rejection::NotAReview), "{:.80}", body);
        }
    }

    #[test]
    fn a_readable_uid_is_enough_for_an_answer() {
        let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        for (group, object) in [("", "null"), ("", r#""text""#), ("", &nested), ("example.com", "1")] {
            let request = format!(
                r#"{{"uid":"u\"","kind":{{"group":"{group}","kind":"Node"}},"operation":"CREATE","object":{object}}}"#
            );
            let expected = (Request { uid: "u\"".into(), ..Request::default() }, None);
            assert_eq!(parse::<u8>(review(&request).as_bytes()), Ok(expected));
        }
    }
}
