//! `manifests`: prints the install that is rendered from the chart, adjusted.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{
    api::names::GUARD,
    cli::{Answer, ClusterFlags, Identity, output},
    feed::probe,
    policy::{settings::Mode, version::Minor},
    serve::flags::values,
};

const INSTALL: &str = include_str!("../../../manifests/install.yaml");
const FIRST_WITH_ADMISSION_POLICIES: Minor = Minor::v1(30);

/// Print the install, for `kubectl apply -f -`
#[derive(Default, clap::Args)]
#[command(after_help = "\
Examples:
  kube-skew-guard manifests --image registry.example.com/kube-skew-guard:0.4.0 | kubectl apply -f -
  kube-skew-guard manifests --image registry.example.com/kube-skew-guard:0.4.0 --mode audit | kubectl apply -f -
  kube-skew-guard manifests --image registry.example.com/kube-skew-guard:0.4.0 --replicas 1 | kubectl apply -f -
  kube-skew-guard manifests --url https://guard.example.com:8443 | kubectl apply -f -")]
pub struct Flags {
    /// The image to run, as pushed by scripts/image.sh
    #[arg(long, value_name = "IMAGE", conflicts_with = "url", value_parser = image)]
    image: Option<String>,

    /// Where the apiservers reach a guard that runs outside the cluster; leaves out the Deployment and Services
    #[arg(long, value_name = "URL", value_parser = values::https_server)]
    url: Option<String>,

    /// The guard's --mode, such as audit for a first install that changes nothing
    #[arg(long, value_name = "MODE", conflicts_with = "url", value_parser = values::mode)]
    mode: Option<Mode>,

    /// How many pods to run (2). A cluster of one node needs 1, or the disruption budget blocks `kubectl drain`
    #[arg(long, value_name = "N", conflicts_with = "url", value_parser = replicas, allow_negative_numbers = true)]
    replicas: Option<u16>,

    /// The cluster's version, which must be 1.30 or later. By default the current cluster is asked
    #[arg(long, value_name = "VERSION", value_parser = Minor::typed)]
    kube_version: Option<Minor>,

    /// Leave out the policies that confine the guard's account, as 1.29 requires. It can then change any Node, and its own webhooks, at will
    #[arg(long)]
    unconfined: bool,
}

pub async fn run(cluster: ClusterFlags, flags: Flags) -> Result<Answer> {
    if flags.image.is_none() && flags.url.is_none() {
        bail!(
            "no image is published yet: build and push one with `scripts/image.sh REGISTRY/kube-skew-guard:TAG` \
             and pass it as --image, or pass --url for a guard that runs outside the cluster"
        );
    }
    if cluster.namespace != GUARD {
        bail!("these manifests are for the namespace {GUARD}; use the Helm chart for another");
    }
    if !flags.unconfined {
        ensure_it_can_confine(&cluster, flags.kube_version).await?;
    }
    output::print(&serde_saphyr::to_string_multiple(&flags.objects()?)?)?;
    Ok(Answer::Yes)
}

/// Printing needs no cluster, so one that cannot be asked is taken to be recent.
async fn ensure_it_can_confine(cluster: &ClusterFlags, mut version: Option<Minor>) -> Result<()> {
    if version.is_none()
        && let Ok(cluster) = cluster.connect(&mut Identity::default()).await
    {
        match probe::ask(&cluster.client).await {
            Ok(answer) => version = Some(answer.serves),
            Err(error) => {
                output::note(&format!("note: these manifests need Kubernetes 1.30; cannot check that: {error}"))
            }
        }
    }
    if let Some(version) = version.filter(|version| *version < FIRST_WITH_ADMISSION_POLICIES) {
        bail!(
            "the policies that confine the guard's account need Kubernetes 1.30, and the cluster runs {version}; \
             upgrade it first, or pass --unconfined to let that account change any Node, and its own webhooks, at will"
        );
    }
    Ok(())
}

impl Flags {
    fn objects(&self) -> Result<Vec<Value>> {
        let mut objects: Vec<Value> =
            serde_saphyr::from_multiple(INSTALL).context("the embedded install is damaged")?;
        objects.retain(|object| match object["kind"].as_str().unwrap_or_default() {
            "Deployment" | "Service" | "PodDisruptionBudget" | "PriorityClass" => self.url.is_none(),
            "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => !self.unconfined,
            _ => true,
        });
        for object in &mut objects {
            if let Some(image) = object.pointer_mut("/spec/template/spec/containers/0/image") {
                *image = json!(self.image);
            }
            if let Some(count) = self.replicas
                && let Some(replicas) = object.pointer_mut("/spec/replicas")
            {
                *replicas = json!(count);
            }
            if let Some(mode) = self.mode
                && let Some(Value::Array(arguments)) = object.pointer_mut("/spec/template/spec/containers/0/args")
            {
                arguments.retain(|argument| !argument.as_str().is_some_and(|argument| argument.starts_with("--mode=")));
                arguments.push(json!(format!("--mode={}", mode.as_str())));
            }
            let Some(server) = &self.url else { continue };
            for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                // nodes.kube-skew-guard.io is served on /nodes.
                let path = webhook["name"].as_str().and_then(|name| name.split('.').next()).unwrap_or_default();
                webhook["clientConfig"] = json!({ "url": format!("https://{server}/{path}") });
            }
        }
        Ok(objects)
    }
}

fn image(text: &str) -> Result<String, String> {
    let image = text.trim();
    if image.is_empty()
        || image.contains("://")
        || !image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
    {
        return Err("write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST".to_owned());
    }
    Ok(image.to_owned())
}

fn replicas(text: &str) -> Result<u16, &'static str> {
    text.trim().parse().map_err(|_| "write a number of pods, like 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(image: Option<&str>, url: Option<&str>, unconfined: bool) -> String {
        let flags = Flags { image: image.map(Into::into), url: url.map(Into::into), unconfined, ..Flags::default() };
        let objects = flags.objects().unwrap();
        let yaml = serde_saphyr::to_string_multiple(&objects).unwrap();
        assert_eq!(serde_saphyr::from_multiple::<Value>(&yaml).unwrap(), objects);
        yaml
    }

    #[test]
    fn an_image_replaces_the_placeholder() {
        let yaml = render(Some("example.com/guard:1"), None, false);
        assert!(
            yaml.contains("example.com/guard:1")
                && yaml.contains("ValidatingAdmissionPolicy")
                && !yaml.contains(".invalid")
        );
    }

    #[test]
    fn a_mode_takes_the_place_of_the_default() {
        let modes = |mode: Option<&str>| {
            let mode = mode.map(|mode| values::mode(mode).unwrap());
            let flags = Flags { image: Some("example.com/guard:1".into()), mode, ..Flags::default() };
            let text = json!(flags.objects().unwrap()).to_string();
            text.split('"').filter(|word| word.starts_with("--mode=")).map(str::to_owned).collect::<Vec<_>>()
        };
        assert_eq!(modes(None), [format!("--mode={}", Mode::default().as_str())]);
        assert_eq!(modes(Some(Mode::default().as_str())), modes(None));
        assert_eq!(modes(Some("Audit")), ["--mode=audit"]);
    }

    #[test]
    fn a_count_of_replicas_takes_the_place_of_two_and_the_budget_stays() {
        for (replicas, expected) in [(None, 2), (Some(1), 1)] {
            let image = Some("example.com/guard:1".into());
            let objects = Flags { image, replicas, ..Flags::default() }.objects().unwrap();
            let spec = |kind: &str| &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
            assert_eq!(spec("Deployment")["replicas"], expected);
            assert_eq!(spec("PodDisruptionBudget")["maxUnavailable"], 1);
        }
    }

    #[test]
    fn a_url_replaces_the_workload_and_an_unconfined_install_gets_no_policies() {
        let yaml = render(None, Some("[2001:db8::1]:8443"), true);
        assert!(yaml.contains("https://[2001:db8::1]:8443/nodes") && yaml.contains("https://[2001:db8::1]:8443/binds"));
        assert!(
            !yaml.contains("kind: Deployment")
                && !yaml.contains("kind: Service\n")
                && !yaml.contains("AdmissionPolicy")
        );
    }
}
