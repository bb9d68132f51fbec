//! All that an install or the guard may have made, as paths with `{}` for the guard's namespace.
//!
//! The namespace itself is not here: whoever made it, it may hold a user's own objects.

pub const MEANS_TO_MARK: [&str; 6] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/kube-skew-guard-default",
    "/apis/apps/v1/namespaces/{}/deployments/kube-skew-guard",
];
/// No manifest has these, so Helm leaves them.
pub const WRITTEN_BY_THE_GUARD: [&str; 4] = [
    "/apis/coordination.k8s.io/v1/namespaces/{}/leases/kube-skew-guard",
    "/api/v1/namespaces/{}/configmaps/kube-skew-guard-status",
    "/api/v1/namespaces/{}/configmaps/kube-skew-guard-history",
    "/api/v1/namespaces/{}/secrets/kube-skew-guard-tls",
];
/// It outlives its Certificate, and would be written again if it went first.
pub const WRITTEN_BY_CERT_MANAGER: &str = "/api/v1/namespaces/{}/secrets/kube-skew-guard-cert-manager";
/// Some installs lack these, and a user may then have made one of the same name.
pub const OPTIONAL: [&str; 15] = [
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/kube-skew-guard-nodes",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/kube-skew-guard-webhooks",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/kube-skew-guard-nodes",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/kube-skew-guard-webhooks",
    "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/kube-skew-guard",
    "/apis/scheduling.k8s.io/v1/priorityclasses/kube-skew-guard",
    "/apis/policy/v1/namespaces/{}/poddisruptionbudgets/kube-skew-guard",
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies/kube-skew-guard",
    "/apis/monitoring.coreos.com/v1/namespaces/{}/servicemonitors/kube-skew-guard",
    "/apis/monitoring.coreos.com/v1/namespaces/{}/prometheusrules/kube-skew-guard",
    "/apis/cert-manager.io/v1/namespaces/{}/certificates/kube-skew-guard",
    "/apis/cert-manager.io/v1/namespaces/{}/issuers/kube-skew-guard",
    "/api/v1/namespaces/{}/services/kube-skew-guard",
    "/api/v1/namespaces/{}/services/kube-skew-guard-metrics",
    "/api/v1/namespaces/{}/configmaps/kube-skew-guard-dashboard",
];
pub const THE_REST: [&str; 7] = [
    "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings/kube-skew-guard-components",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/kube-skew-guard-components",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard-reader",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/kube-skew-guard-default",
    "/api/v1/namespaces/{}/serviceaccounts/kube-skew-guard",
];
/// Helm leaves these when its hook fails or is interrupted.
pub const HELM_HOOK: [&str; 7] = [
    "/apis/batch/v1/namespaces/{}/jobs/kube-skew-guard-uninstall",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kube-skew-guard-uninstall",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard-uninstall",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/kube-skew-guard-uninstall",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/kube-skew-guard-uninstall",
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies/kube-skew-guard-uninstall",
    "/api/v1/namespaces/{}/serviceaccounts/kube-skew-guard-uninstall",
];
