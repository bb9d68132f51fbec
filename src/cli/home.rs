//! Where the guard is. Every command finds it in this one way.
//!
//! Only the install's cluster-wide objects may lead away from the namespace that the user named: anyone with a
//! namespace of their own could make a ConfigMap that looks like the guard's.

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, rbac::v1::ClusterRoleBinding};

use crate::{
    api::{Client, Error, OrAbsent, names, names::GUARD},
    feed::status,
    stored::status::StoredStatus,
    text::is_dns_subdomain,
};

/// Each read may have failed alone. A command minds only those that it needs, so that `pause` needs almost nothing.
pub struct Home {
    /// The install's, unless that is not known or a guard runs only in the one that was named.
    pub namespace: String,
    pub status: Result<Option<StoredStatus>, Error>,
    /// The status can outlive an install, so this says whether there is one.
    pub webhook: Result<Option<MutatingWebhookConfiguration>, Error>,
    /// The namespace of the webhook's Service or, for a guard that is called by URL, of its account.
    pub installed_in: Result<Option<String>, Error>,
}

impl Home {
    pub async fn find(client: &Client, named: &str) -> Self {
        let webhook = client.get(&names::object::<MutatingWebhookConfiguration>(None, GUARD)).await.or_absent();
        let installed_in = match webhook.iter().flatten().find_map(namespace_of_service) {
            Some(namespace) => Ok(Some(namespace)),
            None => namespace_of_account(client, named).await,
        };
        let namespace = installed_in.clone().ok().flatten().unwrap_or_else(|| named.to_owned());
        let status = status::read(client, &namespace).await;
        let home = Self { namespace, status, webhook, installed_in };
        if home.is_running() || home.namespace == named {
            return home;
        }
        // A guard outside the cluster may run under any account, and keep its status where it was told to.
        match status::read(client, named).await {
            Ok(Some(status)) if status.current().is_some() => {
                Self { namespace: named.to_owned(), status: Ok(Some(status)), ..home }
            }
            _ => home,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(&self.status, Ok(Some(status)) if status.current().is_some())
    }

    /// What the webhook configuration shows to be wrong, before a guard's canary can.
    pub fn webhook_fault(&self) -> Option<&'static str> {
        let Some(webhook) = self.webhook.as_ref().ok()?.iter().flat_map(|found| &found.webhooks).flatten().next()
        else {
            return Some("it has no webhook configuration");
        };
        let path = webhook.client_config.service.as_ref()?.path.as_deref().unwrap_or_default();
        ["", "/"].contains(&path).then_some("its webhook configuration names no path")
    }

    /// For a command that found no status: fails unless that shows that no guard has run anywhere.
    pub fn ensure_not_elsewhere(&self) -> anyhow::Result<()> {
        let why = match (&self.webhook, &self.installed_in) {
            (Ok(None), _) | (_, Ok(Some(_))) => return Ok(()),
            (Err(error), _) | (_, Err(error)) => error.to_string(),
            (Ok(Some(_)), Ok(None)) => "its webhook names no Service".to_owned(),
        };
        anyhow::bail!(
            "no guard has run in namespace {}, and cannot tell whether one is in another; name it with -n ({why})",
            self.namespace
        )
    }

    /// A note, if the guard is not where the user said.
    pub fn surprise(&self, named: &str) -> Option<String> {
        (self.namespace != named).then(|| format!("the guard is installed in namespace {}", self.namespace))
    }
}

fn namespace_of_service(configuration: &MutatingWebhookConfiguration) -> Option<String> {
    let service = configuration.webhooks.as_ref()?.first()?.client_config.service.as_ref()?;
    Some(service.namespace.clone()).filter(|namespace| is_dns_subdomain(namespace))
}

async fn namespace_of_account(client: &Client, named: &str) -> Result<Option<String>, Error> {
    let binding: Option<ClusterRoleBinding> =
        client.get(&names::object::<ClusterRoleBinding>(None, GUARD)).await.or_absent()?;
    let subjects = binding.and_then(|binding| binding.subjects).unwrap_or_default();
    let namespaces = subjects.into_iter().filter_map(|subject| subject.namespace).filter(|name| is_dns_subdomain(name));
    // Of several accounts, one in the namespace that was named, or else the first.
    Ok(namespaces.min_by_key(|namespace| namespace != named))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::{
        api::scripted::{Answer, Scripted},
        stored::status::{FORMAT, Published, VIEW_KEY, path},
    };

    /// An install whose webhook is called by URL, with its account in `other`.
    fn cluster(running_in: &[&str]) -> Scripted {
        let cluster = Scripted::new();
        let webhook = json!({ "name": "a", "clientConfig": { "url": "https://192.0.2.9" } });
        cluster.put(
            &names::object::<MutatingWebhookConfiguration>(None, GUARD),
            json!({ "metadata": {}, "webhooks": [webhook] }),
        );
        let account = json!({ "kind": "ServiceAccount", "name": GUARD, "namespace": "other" });
        cluster
            .put(&names::object::<ClusterRoleBinding>(None, GUARD), json!({ "metadata": {}, "subjects": [account] }));
        for namespace in running_in {
            let published_at = Timestamp::now() - Duration::from_secs(1);
            let view = json!(Published { format: FORMAT, published_at, ..Published::default() }).to_string();
            cluster.put(&path(namespace), json!({ "metadata": {}, "data": { VIEW_KEY: view } }));
        }
        cluster
    }

    #[tokio::test(start_paused = true)]
    async fn the_install_says_where_the_guard_is_unless_one_runs_only_where_the_user_said() {
        for (running_in, expected) in
            [(&[][..], "other"), (&["other", GUARD], "other"), (&[GUARD], GUARD), (&["stranger"], "other")]
        {
            assert_eq!(Home::find(&cluster(running_in).client(), GUARD).await.namespace, expected, "{running_in:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_search_still_finds_a_guard_where_it_was_named_and_is_never_taken_for_no_guard() {
        for code in [403, 500] {
            let cluster = cluster(&["other"]);
            cluster.always("mutatingwebhookconfigurations", Answer::status(code));
            cluster.always("clusterrolebindings", Answer::status(code));
            assert!(Home::find(&cluster.client(), "other").await.is_running());
            let error = Home::find(&cluster.client(), GUARD).await.ensure_not_elsewhere().unwrap_err();
            assert!(error.to_string().contains(&format!("scripted {code}")), "{error}");
        }
        assert!(Home::find(&Scripted::new().client(), GUARD).await.ensure_not_elsewhere().is_ok());
    }
}
