//! The guard at 5,000 Nodes, beside its peers. Run it with scripts/bench.sh; docs/performance.md has the method.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/lab/mod.rs"]
mod lab;

mod admission;
mod audit;
mod components;
mod fleet;
mod heartbeats;
mod load;
mod notice;
mod peers;
mod plot;
mod reactions;
mod refusals;
mod rest;
mod results;
mod reviews;
mod samples;
mod scaling;
mod servers;
mod size;
mod slow_link;
mod start;
mod switch;
mod usage;

use std::{env, fs, path::PathBuf, process::ExitCode, time::Instant};

use fleet::Bench;
use lab::isolation;
use results::Results;
use size::Fleet::{self, Few, Full, Tenth};

struct Part {
    name: &'static str,
    fleet: Fleet,
    run: fn(&mut Bench, &Results),
}

/// Neighbours with the same fleet share a cluster, so those that leave the most behind come last.
const PARTS: [Part; 14] = [
    Part { name: "reviews", fleet: Full, run: reviews::cpu },
    Part { name: "scaling", fleet: Full, run: scaling::ten_times },
    Part { name: "latency", fleet: Full, run: admission::latency },
    Part { name: "start", fleet: Full, run: start::time_and_memory },
    Part { name: "hold", fleet: Full, run: reactions::hold },
    Part { name: "release", fleet: Full, run: reactions::release },
    Part { name: "heartbeats", fleet: Full, run: heartbeats::cost },
    Part { name: "refuse", fleet: Full, run: refusals::all_at_once },
    Part { name: "check", fleet: Full, run: slow_link::check },
    Part { name: "rest", fleet: Full, run: rest::cost },
    Part { name: "components", fleet: Full, run: components::memory },
    Part { name: "switch", fleet: Tenth, run: switch::on_and_off },
    Part { name: "scheduler", fleet: Tenth, run: admission::scheduler },
    Part { name: "notice", fleet: Few, run: notice::older_apiservers },
];
/// Holds the name of the part that is under way.
const PROGRESS: &str = "current-part";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let chosen: Vec<_> = PARTS.iter().filter(|part| arguments.is_empty() || arguments.contains(&part.name)).collect();
    match arguments[..] {
        ["--floor"] => servers::floor(),
        ["--stand-in", address, nodes] => servers::stand_in(address, nodes.parse().unwrap()),
        _ if arguments.iter().any(|argument| !PARTS.iter().any(|part| part.name == *argument)) => {
            eprintln!("usage: scripts/bench.sh [PART...], of {}", PARTS.map(|part| part.name).join(", "));
            return ExitCode::from(2);
        }
        _ if isolation::is_inside() => isolation::inside(|| run_on_one_cluster(&chosen)),
        _ => return run_all(&chosen),
    }
    ExitCode::SUCCESS
}

/// A part that fails costs only its own figures: the next goes on in a new cluster.
fn run_all(parts: &[&Part]) -> ExitCode {
    let (results, started, mut exit) = (Results::new(), Instant::now(), ExitCode::SUCCESS);
    for group in parts.chunk_by(|a, b| a.fleet == b.fleet) {
        let mut names: Vec<_> = group.iter().map(|part| part.name).collect();
        while !names.is_empty() {
            fs::write(output(PROGRESS), "").unwrap();
            if isolation::run_again(&names, |_| {}).success() {
                break;
            }
            exit = ExitCode::FAILURE;
            let failed = fs::read_to_string(output(PROGRESS)).unwrap();
            // If it was the set-up that failed, none of them can run.
            let lost = names.iter().position(|name| *name == failed).map_or(0..names.len(), |index| index..index + 1);
            names[lost.clone()].iter().for_each(|name| results.failed(name));
            names.drain(..lost.end);
        }
    }
    println!("\n{}", results.table());
    eprintln!("==> all took {:.1} minutes", started.elapsed().as_secs_f64() / 60.0);
    exit
}

fn run_on_one_cluster(parts: &[&Part]) {
    let (mut bench, results) = (Bench::new(parts[0].fleet.nodes()), Results::resume());
    bench.record_reviews();
    for part in parts {
        fs::write(output(PROGRESS), part.name).unwrap();
        eprintln!("==> {}", part.name);
        let started = Instant::now();
        (part.run)(&mut bench, &results);
        eprintln!("    took {} s", started.elapsed().as_secs());
    }
}

fn output(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name)
}
