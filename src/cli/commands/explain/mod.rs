//! `explain`: why a machine is held, refused or has not joined, how a pool stands, or why a pod is Pending.

mod find;
mod fit;
mod machine;
mod pod;
mod pool;
mod reads;
mod risks;

use anyhow::{Result, bail};

use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        cluster::PoolFlags,
        diagnose::Finding,
        output::{BAD, Cell, Format, Page},
        survey::{Source, Survey},
    },
    serve::flags::DiscoveryFlags,
    text::is_dns_subdomain,
};

/// Without `-o wide`.
const ROWS_SHOWN: usize = 10;

/// Say why a machine or a pool is held, refused or has not joined, or whether a pod is Pending because of the guard
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if it finds something wrong, whether or not skew is the cause.

Examples:
  kube-skew-guard explain worker-7
  kube-skew-guard explain 192.0.2.17
  kube-skew-guard explain i-0123456789abcdef0
  kube-skew-guard explain pool/gpu
  kube-skew-guard explain pod/shop/checkout-5d9c7-x2k4q")]
pub struct Flags {
    /// A Node's name, one of its addresses or its cloud instance id; or pool/NAME, with pool/ for workers in no named pool; or pod/NAMESPACE/NAME
    #[arg(value_name = "NODE")]
    subject: String,

    #[command(flatten)]
    strict: Strict,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    pools: PoolFlags,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

#[derive(Debug, PartialEq)]
enum Subject {
    Machine(String),
    /// As it was typed, since a label's value keeps its case.
    Pool(String),
    Pod {
        namespace: String,
        name: String,
    },
}

pub async fn run(cluster: &Cluster, Flags { subject, strict, format, pools, discovery }: Flags) -> Result<Answer> {
    let subject = Subject::parse(&subject)?;
    let cluster = &cluster.seen_with(&discovery, &pools);
    let mut surveyor = cluster.surveyor(discovery);
    surveyor.pool_label = pools.pool_label;
    let survey = surveyor.survey().await?;
    survey.ensure_nodes()?;
    match subject {
        Subject::Machine(wanted) => machine::explain(cluster, &wanted, survey, strict, format).await,
        Subject::Pool(wanted) => pool::explain(cluster, &wanted, survey, strict, format).await,
        Subject::Pod { namespace, name } => pod::explain(cluster, (&namespace, &name), survey, strict, format).await,
    }
}

impl Subject {
    fn parse(text: &str) -> Result<Self> {
        if let Some((kind, name)) = text.trim().split_once('/')
            && ["pool", "pools"].contains(&&*kind.to_lowercase())
        {
            return Ok(Self::Pool(name.trim().to_owned()));
        }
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

fn answer(survey: &Survey, findings: &[Finding], caveats: &Caveats) -> Result<Answer> {
    survey.ensure_can_tell()?;
    Ok(Answer::yes_if(findings.is_empty() && caveats.failures().is_empty()))
}

fn show_findings(page: &mut Page, findings: &[Finding]) {
    for finding in findings {
        page.gap();
        page.line(Cell::styled(BAD, &finding.what));
        finding.remedy.show(page);
    }
}

fn show_table<const N: usize>(page: &mut Page, header: [&str; N], rows: Vec<[Cell; N]>, wide: bool) {
    let shown = if wide { rows.len() } else { rows.len().min(ROWS_SHOWN) };
    let more = rows.len() - shown;
    page.table(Some(header), rows.into_iter().take(shown));
    if more > 0 {
        page.line(format!("and {more} more; -o wide shows them all"));
    }
}

fn show_how_it_was_seen(page: &mut Page, source: Source, caveats: &Caveats) {
    page.gap();
    page.line(format!("Seen {}.", source.describe()));
    caveats.render(page, &[]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_read_as_kubectl_writes_it() {
        let pod = Subject::Pod { namespace: "shop".into(), name: "web-1".into() };
        assert_eq!(Subject::parse(" Pods/shop/web-1\r\n").unwrap(), pod);
        assert_eq!(Subject::parse(" Pool/GPU_a/b ").unwrap(), Subject::Pool("GPU_a/b".into()));
        assert_eq!(Subject::parse("node/A").unwrap(), Subject::Machine("a".into()));
        assert_eq!(Subject::parse("aws:///zone/i-0").unwrap(), Subject::Machine("aws:///zone/i-0".into()));
        for text in ["pod/web-1", "pod//web-1", "pod/shop/../secrets", "pod/shop/a?watch=1", "node/", " "] {
            assert!(Subject::parse(text).is_err(), "{text}");
        }
    }
}
