//! `explain`: why a machine is held, refused or has not joined, or why a pod is Pending.

mod find;
mod fit;
mod machine;
mod pod;
mod reads;

use anyhow::{Context, Result, bail};

use crate::{
    cli::{
        Answer, Cluster,
        output::{BAD, Cell, Format, Page},
    },
    observe::{
        self,
        node::Record,
        survey::{ControlPlane, inventory},
    },
    policy::{
        components::{self, Judged, judge, serving_now},
        diagnose::Finding,
    },
    serve::flags::DiscoveryFlags,
    stored::refusals::Refusal,
    text::is_dns_subdomain,
};

/// Say why a machine is held, refused or has not joined, or whether a pod is Pending because of the guard
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if it finds something wrong, whether or not skew is the cause.

Examples:
  kube-skew-guard explain worker-7
  kube-skew-guard explain 192.0.2.17
  kube-skew-guard explain i-0123456789abcdef0
  kube-skew-guard explain pod/shop/checkout-5d9c7-x2k4q")]
pub struct Flags {
    /// A Node's name, one of its addresses or its cloud instance id; or pod/NAMESPACE/NAME
    #[arg(value_name = "NODE")]
    subject: String,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

#[derive(Debug, PartialEq)]
enum Subject {
    Machine(String),
    Pod { namespace: String, name: String },
}

/// What is read of the cluster, whatever the subject.
struct Seen {
    records: Vec<Record>,
    refusals: Vec<Refusal>,
    pods: Vec<components::Pod>,
}

pub async fn run(cluster: &Cluster, Flags { subject, format, discovery }: Flags) -> Result<Answer> {
    let subject = Subject::parse(&subject)?;
    let client = &cluster.client;
    let mut plane = cluster.surveyor(discovery).look().await?;
    let (records, refusals, pods) = tokio::join!(
        inventory::nodes(client, &plane.policy),
        inventory::refusals(client),
        observe::components::list(client)
    );
    let seen = Seen {
        records: records.context("cannot tell without the Nodes")?,
        refusals: plane.or_note(refusals, "refused joins"),
        pods: plane.or_note(pods, "the other components"),
    };
    match subject {
        Subject::Machine(wanted) => machine::explain(cluster, &wanted, &seen, plane, format).await,
        Subject::Pod { namespace, name } => pod::explain(cluster, (&namespace, &name), &seen, plane, format).await,
    }
}

impl Subject {
    fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let machine = match text.split_once('/') {
            Some(("pod" | "pods" | "po", rest)) => match rest.split_once('/') {
                Some((namespace, name)) if is_dns_subdomain(namespace) && is_dns_subdomain(name) => {
                    return Ok(Self::Pod { namespace: namespace.to_owned(), name: name.to_owned() });
                }
                _ => bail!("name a pod as pod/NAMESPACE/NAME; -n is the guard's own namespace"),
            },
            Some(("node" | "nodes" | "no", name)) => name,
            _ => &text,
        };
        if machine.is_empty() {
            bail!("name a Node, an address or an instance id");
        }
        Ok(Self::Machine(machine.to_owned()))
    }
}

impl Seen {
    /// The records are in order of name.
    fn record(&self, name: &str) -> Option<&Record> {
        self.records.binary_search_by(|record| record.node.name.as_str().cmp(name)).ok().map(|at| &self.records[at])
    }

    fn components_outside(&self, plane: &ControlPlane) -> Vec<Judged<'_>> {
        let apiservers = serving_now(&plane.addresses);
        judge(&self.pods, &apiservers, |name| Some(&self.record(name)?.node)).filter(Judged::is_outside).collect()
    }
}

fn show_findings(page: &mut Page, findings: &[Finding]) {
    for finding in findings {
        page.gap();
        page.line(Cell::styled(BAD, &finding.what));
        page.indented(2, &finding.remedy);
        finding.commands.iter().for_each(|command| page.indented(4, command));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_read_as_kubectl_writes_it() {
        let pod = Subject::Pod { namespace: "shop".into(), name: "web-1".into() };
        assert_eq!(Subject::parse(" Pods/shop/web-1\r\n").unwrap(), pod);
        assert_eq!(Subject::parse("node/A").unwrap(), Subject::Machine("a".into()));
        assert_eq!(Subject::parse("aws:///zone/i-0").unwrap(), Subject::Machine("aws:///zone/i-0".into()));
        for text in ["pod/web-1", "pod//web-1", "pod/shop/../secrets", "pod/shop/a?watch=1", "node/", " "] {
            assert!(Subject::parse(text).is_err(), "{text}");
        }
    }
}
