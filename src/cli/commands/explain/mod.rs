//! `explain`: why a machine is held, refused or has not joined, how a pool stands, or why a pod is Pending.

mod find;
mod fit;
mod machine;
mod pod;
mod pool;
mod reads;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::{
    cli::{
        Answer, Cluster,
        diagnose::skew_is_the_cause,
        finding::{self, Cause, Finding, Findings, Read, Strictness, Weighed, Weight},
        output::{Cell, Format, Page},
        question::Question,
        remedy::Adviser,
        survey::{Source, Survey},
    },
    policy::holds::Risk,
    text::is_dns_subdomain,
};

/// Without `-o wide`.
const ROWS_SHOWN: usize = 10;

/// Say why a machine or a pool is held, refused or has not joined, or whether a pod is Pending because of the guard
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if it finds something wrong, whether or not skew is the cause, and 2 if it cannot tell.

Examples:
  kube-skew-guard explain worker-7
  kube-skew-guard explain 192.0.2.17
  kube-skew-guard explain i-0123456789abcdef0
  kube-skew-guard explain pool/gpu
  kube-skew-guard explain pod/shop/checkout-5d9c7-x2k4q")]
pub struct Flags {
    /// A Node's name, address, cloud instance id or Cluster API Machine; or pool/NAME, with pool/(none) for workers in no named pool; or pod/NAMESPACE/NAME
    #[arg(value_name = "NODE")]
    subject: String,

    #[command(flatten)]
    question: Question,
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

/// What is said of any subject, beside what is known of this one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation<T> {
    #[serde(flatten)]
    subject: T,
    skew_is_the_cause: bool,
    /// Those about the subject.
    findings: Vec<Finding>,
    risks: Vec<serde_json::Value>,
    source: Source,
    #[serde(flatten)]
    all: Findings,
}

fn weight(finding: &Finding) -> Weight {
    match (finding.cause, finding.subject) {
        (Cause::NoLiveApiserver, finding::Subject::Named) => Weight::No,
        (cause, _) => cause.usual_weight(),
    }
}

pub async fn run(cluster: &Cluster, Flags { subject, question }: Flags) -> Result<Answer> {
    let subject = Subject::parse(&subject)?;
    let cluster = &Cluster { suggest: question.suggest(cluster), ..cluster.clone() };
    let survey = question.surveyor(cluster).survey().await?;
    survey.plane.require(Read::Nodes)?;
    match subject {
        Subject::Machine(wanted) => machine::explain(cluster, &wanted, survey, &question).await,
        Subject::Pool(wanted) => pool::explain(cluster, &wanted, survey, &question).await,
        Subject::Pod { namespace, name } => pod::explain(cluster, (&namespace, &name), survey, &question).await,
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
            Some(("node" | "nodes" | "no" | "machine" | "machines" | "machine.cluster.x-k8s.io", name)) => name,
            _ => &text,
        };
        if machine.is_empty() {
            bail!("name a Node, an address or an instance id");
        }
        Ok(Self::Machine(machine.to_owned()))
    }
}

impl<T: Serialize> Explanation<T> {
    fn new(subject: T, findings: Vec<Finding>, survey: &Survey, strictness: Strictness) -> Self {
        let all = Findings::weigh([findings.clone(), survey.findings()].concat(), strictness, weight);
        let (skew_is_the_cause, source) = (skew_is_the_cause(&findings), survey.plane.source);
        Self { subject, skew_is_the_cause, findings, risks: all.risks(), source, all }
    }

    fn conclude(self, cluster: &Cluster, format: Format, render: impl FnOnce(&Self) -> Page) -> Result<Answer> {
        let answer = self.all.answer();
        format.conclude(cluster, self, answer, render)
    }

    /// `details` come between the findings and the notes.
    fn show(&self, page: &mut Page, details: impl FnOnce(&mut Page)) {
        self.all.show(page, Weighed::fails);
        details(page);
        page.gap();
        page.line(format!("Seen {}.", self.source.describe()));
        self.all.show(page, Weighed::passes);
    }
}

/// The risks that the subject has a part in, with the remedies for its pool.
fn risks(survey: &Survey, pool: Option<&str>, adviser: Adviser<'_>, has_part: impl Fn(&Risk) -> bool) -> Vec<Finding> {
    let for_its_pool = |risk: Risk| match risk {
        Risk::KarpenterInitialized(nodes, _) => Risk::KarpenterInitialized(nodes, pool.map(str::to_owned)),
        risk => risk,
    };
    survey.index.risks().into_iter().filter(has_part).map(|risk| adviser.for_risk(&for_its_pool(risk))).collect()
}

fn show_table<const N: usize>(page: &mut Page, header: [&str; N], rows: Vec<[Cell; N]>, wide: bool) {
    page.table_up_to(if wide { usize::MAX } else { ROWS_SHOWN }, "-o wide", header, rows);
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
