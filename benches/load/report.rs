//! The results, as Markdown.

use std::fmt;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::large::Timing;
use crate::measure::Measurement;
use crate::options::Options;
use crate::peer::PeerWork;
use crate::revoke::Revocation;
use crate::stored::StoredRates;
use crate::usage;
use crate::workloads::{LATE_SETTLEMENT_BATCH, SETTLEMENT_BATCH};

pub struct Report {
    conditions: String,
    baselines: Vec<(PeerWork, f64)>,
    rows: Vec<Row>,
    revocations: Vec<(String, Revocation)>,
    timings: Vec<(String, Timing)>,
}

struct Row {
    name: String,
    /// The rate as a multiple of another, and that other's name.
    ratio: Option<(f64, String)>,
    measurement: Measurement,
}

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let conditions = format!(
            "{} cores of {}, {:.2} ms a disk sync, Node.js {}, agnap {}, {} s a scenario.",
            std::thread::available_parallelism()?,
            usage::named_value("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.to_owned()),
            milliseconds(median_disk_sync()?),
            String::from_utf8(Command::new("node").arg("--version").output()?.stdout)?.trim(),
            if cfg!(debug_assertions) { "UNOPTIMISED" } else { "optimised" },
            options.seconds,
        );
        Ok(Self { conditions, baselines: Vec::new(), rows: Vec::new(), revocations: Vec::new(), timings: Vec::new() })
    }

    pub fn set_baseline(&mut self, work: PeerWork, rate: f64) {
        self.baselines.push((work, rate));
    }

    pub fn add(&mut self, name: &str, baseline: Option<PeerWork>, measurement: Measurement) {
        let baseline = self.baselines.iter().find(|(work, _)| Some(*work) == baseline);
        let ratio = baseline.map(|(work, rate)| (measurement.rate / rate, format!("peer's {}", work.name())));
        self.rows.push(Row { name: name.to_owned(), ratio, measurement });
    }

    pub fn add_revocation(&mut self, name: &str, revocation: Revocation) {
        self.revocations.push((name.to_owned(), revocation));
    }

    pub fn add_timings(&mut self, name: &str, mut timings: Vec<Timing>) {
        timings.sort_by(|a, b| a.work.cmp(&b.work));
        self.timings.extend(timings.into_iter().map(|timing| (name.to_owned(), timing)));
    }

    /// Each of the two is a number of grants and the rates with that many stored.
    pub fn add_stored(&mut self, name: &str, (few, small): (usize, StoredRates), (many, large): (usize, StoredRates)) {
        for (work, small, large) in [
            ("introspect", small.introspection, large.introspection),
            ("reserve-settle", small.reservation, large.reservation),
            ("grant", small.grant, large.grant),
        ] {
            let ratio = Some((large.rate / small.rate, format!("{few} stored")));
            self.rows.push(Row { name: format!("{name}-{few}/{work}"), ratio: None, measurement: small });
            self.rows.push(Row { name: format!("{name}-{many}/{work}"), ratio, measurement: large });
        }
    }

    pub fn all_correct(&self) -> bool {
        self.rows.iter().all(|row| row.measurement.wrong == 0)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}", self.conditions)?;
        if !self.rows.is_empty() {
            writeln!(
                out,
                "\n| Scenario | Connections | Rate /s | Ratio | p50 ms | p99 ms | CPU µs | Generator µs \
                 | Idle MiB | Peak MiB | Start ms | Wrong |\n|---|--:|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|"
            )?;
            self.rows.iter().try_for_each(|row| writeln!(out, "{row}"))?;
            writeln!(
                out,
                "\nCPU is user and system time per correct answer, of every process that serves it, PostgreSQL \
                 included.\nMemory (resident) and start to ready (on an empty database) are those of the process \
                 that takes the request.\nA reserve-settle row counts reservations, and includes the cost of \
                 settling them {SETTLEMENT_BATCH} at a time, or {LATE_SETTLEMENT_BATCH} if late."
            )?;
        }
        if !self.timings.is_empty() {
            writeln!(out, "\n| Scenario | Work | Size | ms |\n|---|---|--:|--:|")?;
        }
        for (name, Timing { work, size, took }) in &self.timings {
            writeln!(out, "| {name} | {work} | {size} | {:.1} |", milliseconds(*took))?;
        }
        if !self.revocations.is_empty() {
            writeln!(out, "\n| Scenario | Grants | First denial ms | Acknowledged ms |\n|---|--:|--:|--:|")?;
        }
        self.revocations.iter().try_for_each(|(name, revocation)| {
            let [denial, acknowledged] = [revocation.first_denial, revocation.acknowledged].map(milliseconds);
            writeln!(out, "| {name} | {} | {denial:.1} | {acknowledged:.1} |", revocation.grants)
        })
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ratio, measurement } = self;
        let ratio = ratio.as_ref().map(|(ratio, other)| format!("{ratio:.2} × {other}")).unwrap_or_default();
        let Measurement { connections, rate, wrong, .. } = measurement;
        let [p50, p99, start] = [measurement.p50, measurement.p99, measurement.start_to_ready].map(milliseconds);
        let [cpu, generator] =
            [measurement.cpu_per_request, measurement.generator_cpu_per_request].map(|time| time.as_micros());
        let [idle, peak] = [measurement.idle_kib, measurement.peak_kib].map(|kib| kib.div_ceil(1024));
        write!(
            out,
            "| {name} | {connections} | {rate:.0} | {ratio} | {p50:.2} | {p99:.2} | {cpu} | {generator} \
             | {idle} | {peak} | {start:.0} | {wrong} |"
        )
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// Of a page appended to a file in the folder where the databases are.
fn median_disk_sync() -> Result<Duration> {
    let mut file = tempfile::tempfile()?;
    let mut times = [Duration::ZERO; 51];
    for time in &mut times {
        file.write_all(&[1; 4096])?;
        let start = Instant::now();
        file.sync_data()?;
        *time = start.elapsed();
    }
    Ok(*times.select_nth_unstable(25).1)
}
