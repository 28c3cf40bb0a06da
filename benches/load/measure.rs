//! One measurement: a warm-up, then timed rounds. Requests are signed between rounds, off the clock.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::generator::Tally;
use crate::options::Load;
use crate::process::Process;
use crate::request::Script;
use crate::usage;

/// Long enough for Node's compiler to settle.
const WARM_UP: Duration = Duration::from_secs(3);
/// Keeps signatures fresh and the stock of requests small, however long the measurement.
const LONGEST_ROUND: Duration = Duration::from_secs(5);

pub struct Measurement {
    pub connections: usize,
    /// Correct answers a second.
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub cpu_per_request: Duration,
    pub generator_cpu_per_request: Duration,
    pub wrong: usize,
    pub idle_kib: u64,
    pub peak_kib: u64,
    pub start_to_ready: Duration,
}

/// The process that gets the load, and the processes that work behind it.
pub struct Target<'a> {
    pub front: &'a Process,
    pub behind: Vec<u32>,
}

#[derive(Default)]
struct Rounds {
    tally: Tally,
    cpu: Duration,
    generator_cpu: Duration,
}

impl<'a> Target<'a> {
    pub fn alone(front: &'a Process) -> Self {
        Self { front, behind: Vec::new() }
    }

    /// `next_script` must sign anew each time.
    pub async fn measure(&self, load: Load, mut next_script: impl FnMut() -> Result<Script>) -> Result<Measurement> {
        let warm_up = self.rounds(Load { duration: load.duration.min(WARM_UP), ..load }, 0.0, &mut next_script).await?;
        let Rounds { mut tally, cpu, generator_cpu } =
            self.rounds(load, scripts_per_second(&warm_up.tally), &mut next_script).await?;
        if let Some(answer) = tally.first_wrong.or(warm_up.tally.first_wrong) {
            eprintln!("The first wrong answer: {answer}");
        }

        tally.latencies.sort_unstable();
        let percentile = |percent| tally.latencies.get(tally.latencies.len() * percent / 100).copied();
        let correct = u32::try_from(tally.latencies.len())?;
        Ok(Measurement {
            connections: load.connections,
            rate: f64::from(correct) / tally.elapsed.as_secs_f64(),
            p50: percentile(50).unwrap_or_default(),
            p99: percentile(99).unwrap_or_default(),
            cpu_per_request: cpu / correct,
            generator_cpu_per_request: generator_cpu / correct,
            wrong: tally.wrong + warm_up.tally.wrong,
            idle_kib: self.front.idle_kib,
            peak_kib: usage::peak_resident_kib(self.front.id())?,
            start_to_ready: self.front.start_to_ready,
        })
    }

    /// `pace` is a first guess at the scripts that the server gets through in a second.
    async fn rounds(&self, load: Load, mut pace: f64, next: &mut impl FnMut() -> Result<Script>) -> Result<Rounds> {
        let processes = [&[self.front.id()], self.behind.as_slice()].concat();
        let mut rounds = Rounds::default();
        while rounds.tally.elapsed < load.duration {
            let left = (load.duration - rounds.tally.elapsed).min(LONGEST_ROUND);
            let stock = (pace * left.as_secs_f64() * 1.3) as usize + 4 * load.connections;
            let scripts = (0..stock).map(|_| next()).collect::<Result<Vec<_>>>()?;

            let (cpu, generator_cpu) = (usage::tree_cpu(&processes)?, usage::own_cpu()?);
            rounds.tally.add(self.front.address, load.connections, &scripts, load.duration).await?;
            rounds.generator_cpu += usage::own_cpu()? - generator_cpu;
            rounds.cpu += usage::tree_cpu(&processes)?.saturating_sub(cpu);

            let Tally { latencies, first_wrong, .. } = &rounds.tally;
            ensure!(!latencies.is_empty(), "no answer was correct: {}", first_wrong.as_deref().unwrap_or_default());
            pace = scripts_per_second(&rounds.tally);
        }
        Ok(rounds)
    }
}

fn scripts_per_second(tally: &Tally) -> f64 {
    tally.scripts as f64 / tally.elapsed.as_secs_f64()
}
