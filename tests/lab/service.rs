//! A guard that the apiservers call through its Service, as in a plain install, though it runs in no pod.

use serde_json::{Value, json};

use super::{
    Lab,
    guard::{NAMESPACE, WEBHOOKS},
};

impl Lab {
    /// Stands in for the controller that would list the pods. Apiservers read EndpointSlices from 1.34, and Endpoints before.
    pub fn route_service_to(&self, address: &str, port: u16) {
        let ports = json!([{ "name": "webhook", "port": port, "protocol": "TCP" }]);
        let metadata =
            json!({ "name": "kube-skew-guard", "labels": { "kubernetes.io/service-name": "kube-skew-guard" } });
        let endpoints = json!({
            "apiVersion": "v1", "kind": "Endpoints", "metadata": metadata,
            "subsets": [{ "addresses": [{ "ip": address }], "ports": ports }],
        });
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
            "endpoints": [{ "addresses": [address], "conditions": { "ready": true } }], "ports": ports,
        });
        let slices = "/apis/discovery.k8s.io/v1/namespaces/kube-skew-guard/endpointslices";
        for (collection, object) in [(format!("{NAMESPACE}/endpoints").as_str(), endpoints), (slices, slice)] {
            let path = format!("{collection}/kube-skew-guard?fieldManager=lab");
            self.api.send("PATCH", &path, "application/apply-patch+yaml", object.to_string().as_bytes()).assert_ok();
        }
    }

    /// Those of the Node webhook and the bind webhook. Empty where there is none.
    pub fn webhook_paths(&self) -> [String; 2] {
        WEBHOOKS.map(|webhook| {
            let service = self.api.read(webhook)["webhooks"][0]["clientConfig"]["service"].take();
            service["path"].as_str().unwrap_or_default().to_owned()
        })
    }

    pub fn bind_selector(&self) -> Value {
        self.api.read(WEBHOOKS[1])["webhooks"][0]["objectSelector"].take()
    }

    /// By the configuration, which each apiserver loads in its own time.
    pub fn checks_binds(&self) -> bool {
        self.bind_selector() == json!({})
    }
}
