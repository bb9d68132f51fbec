//! The AdmissionReview that goes back.

use axum::{body::Body, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;

use super::review::{API_VERSION, KIND, Request};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_annotations: Option<Audit>,
}

#[derive(Debug, Serialize)]
struct Denial {
    code: u16,
    message: String,
}

/// The apiserver puts the webhook's name before each key.
#[derive(Debug, Serialize)]
struct Audit {
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Addressed<'a>,
}

#[derive(Serialize)]
struct Addressed<'a> {
    uid: &'a str,
    #[serde(flatten)]
    answer: Answer,
}

impl Answer {
    pub fn allow() -> Self {
        Self { allowed: true, ..Self::default() }
    }

    pub fn deny(code: StatusCode, message: String) -> Self {
        let status = Some(Denial { code: code.as_u16(), message: message.clone() });
        Self { allowed: false, status, ..Self::allow() }.audited("denied", Some(message))
    }

    pub fn unexpected() -> Self {
        Self::unchecked("this is not a request that it reviews; check the webhook's rules")
    }

    pub fn unchecked(why: &str) -> Self {
        Self::allow()
            .warning(format!("kube-skew-guard let this pass unchecked: {why}"))
            .audited("unchecked", Some(why.to_owned()))
    }

    pub fn warning(mut self, warning: String) -> Self {
        self.warnings.push(warning);
        self
    }

    pub fn audited(self, decision: &'static str, reason: Option<String>) -> Self {
        Self { audit_annotations: Some(Audit { decision, reason }), ..self }
    }

    pub fn patched(self, patch: &json_patch::Patch) -> Self {
        let patch = serde_json::to_vec(patch).ok().map(|json| BASE64_STANDARD.encode(json));
        Self { patch_type: patch.is_some().then_some("JSONPatch"), patch, ..self }
    }

    pub fn to(self, request: &Request<'_>) -> impl IntoResponse + use<> {
        let mut body = Vec::with_capacity(if self.patch.is_some() { 1536 } else { 256 });
        let envelope =
            Envelope { api_version: API_VERSION, kind: KIND, response: Addressed { uid: &request.uid, answer: self } };
        let written = serde_json::to_writer(&mut body, &envelope).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        written.map(|()| ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], Body::from(body)))
    }
}
