//! One run: instances of the real engine, the requests that they get, and the faults that befall them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use super::clients::{Clients, Signed};
use super::commands::{Answer, Command, RULES};
use super::database::{Database, DeleteDue};
use super::model::{Outcome, Request};
use super::scheduler::{Scheduler, Time};
use super::world::{Defect, World};
use crate::clock::Clock;
use crate::domain::Txn;
use crate::domain::ids::Seed;
use crate::domain::txn::Key;
use crate::store::StoreError;
use crate::store::engine::Shared;
use crate::store::engine::cache::Versioned;
use crate::store::engine::reader::Reader;
use crate::store::engine::writer::Writer;

const REQUESTS: usize = 200;
/// Long enough for every time-out to pass, many times over.
const QUIET_PERIOD: Duration = Duration::from_secs(600);

struct Instance {
    shared: Arc<Shared<Database>>,
    reader: Reader,
    writer: Writer<Database>,
}

pub struct Cluster {
    pub world: Arc<Mutex<World>>,
    time: Time,
    scheduler: Scheduler,
    /// For the choices that are made here.
    rng: StdRng,
    instances: Vec<Rc<Instance>>,
    clients: Rc<RefCell<Clients>>,
    requests: usize,
    /// Records that were once in a cache, to be put back when they are stale.
    old_records: Vec<(Key, Versioned)>,
}

impl Cluster {
    pub fn new(seed: u64, defect: Option<Defect>) -> Self {
        let (mut rng, time) = (StdRng::seed_from_u64(seed), Time::default());
        let world = Arc::new(Mutex::new(World::new(StdRng::from_rng(&mut rng), time.clone(), defect)));
        let scheduler = Scheduler::new(time.clone(), StdRng::from_rng(&mut rng));
        let (instances, clients, requests, old_records) = Default::default();
        Self { world, time, scheduler, rng, instances, clients, requests, old_records }
    }

    /// Runs the schedule of this seed, and panics at the first check that fails.
    pub fn run(&mut self) {
        // Each seed has its own mix, since a fault that is frequent hides those that need a calm spell.
        let count = self.rng.random_range(2..=4);
        let pause_millis = [10, 60, 600][self.rng.random_range(0..3)];
        let fault_rate = [0.0, 0.05, 0.3][self.rng.random_range(0..3)];
        let failure_rate = [0.0, 0.003, 0.02][self.rng.random_range(0..3)];

        self.set_up(count);
        self.world.lock().failure_rate = failure_rate;
        for _ in 0..REQUESTS {
            let signed = self.clients.borrow_mut().next_request(&mut self.world.lock());
            let instance = self.rng.random_range(0..count);
            // A sender that hedges signs the same command again for another instance, so the two race.
            if self.rng.random_bool(0.2) && !matches!(signed.command, Command::SetUp) {
                let again = self.clients.borrow_mut().sign(&self.world.lock(), signed.command.clone());
                self.send((instance + 1) % count, again);
            }
            self.send(instance, signed);
            let pause = self.world.lock().delay(pause_millis);
            let before_fault = pause.mul_f64(self.rng.random::<f64>().powi(4));
            self.scheduler.run_for(before_fault);
            if self.rng.random_bool(fault_rate) {
                let instance = self.rng.random_range(0..count);
                self.inject_fault(instance);
            }
            self.scheduler.run_for(pause - before_fault);
        }

        // Once the faults end, every request gets an answer, and every instance can write again.
        self.world.lock().failure_rate = 0.0;
        self.world.lock().skews.clear();
        self.scheduler.run_for(QUIET_PERIOD);
        assert_eq!(self.scheduler.task_count(), 2 * count, "a request never got an answer");
        (0..count).for_each(|instance| self.send_and_wait(instance, Command::PutRule { rule: 0, calls: 1000 }));
        self.world.lock().check_final_state();
    }

    /// Runs one schedule that seeds seldom reach. An instance freezes just after it has first run a replayed request,
    /// and goes on only when cleanup has deleted the memory of that signature.
    pub fn replay_across_a_freeze(&mut self) {
        self.set_up(2);
        let signed = self.clients.borrow_mut().sign(&self.world.lock(), Command::Grant { rule: 0, calls: 1 });
        self.send(0, signed.clone());
        self.scheduler.run_for(Duration::from_secs(1));
        self.send(1, signed);
        self.scheduler.run_for(Duration::ZERO);
        self.scheduler.freeze(1, Duration::from_secs(600));
        self.scheduler.run_for(Duration::from_secs(590));
        self.clean_up(0);
        self.scheduler.run_for(QUIET_PERIOD);
    }

    /// Starts the instances, and makes the owner, the resource server, the rules and a grant under each.
    fn set_up(&mut self, instances: usize) {
        self.instances = (0..instances).map(|number| self.start(number)).collect();
        self.send_and_wait(0, Command::SetUp);
        (0..RULES).for_each(|rule| self.send_and_wait(rule, Command::PutRule { rule, calls: 8 }));
        (0..RULES).for_each(|rule| self.send_and_wait(rule, Command::Grant { rule, calls: 5 }));
    }

    /// Has an instance delete the one-time values whose time is up. If that fails, a later cleanup does it.
    fn clean_up(&mut self, number: usize) {
        let instance = self.instances[number].clone();
        let delete = async move { _ = instance.writer.maintain(DeleteDue(instance.shared.clock.now())).await };
        self.scheduler.spawn(number, delete);
    }

    /// Starts an instance, with an empty cache.
    fn start(&mut self, number: usize) -> Rc<Instance> {
        let (world, settings) = (self.world.clone(), self.world.lock().settings.clone());
        let database =
            Database { world: world.clone(), time: self.time.clone(), instance: number, origin: Instant::now() };
        let shared = Shared::new(database, settings, Clock::new(move || world.lock().clock_of(number)));
        let ((reader, read), (writer, write)) = (Reader::new(shared.clone()), Writer::new(shared.clone()));
        self.scheduler.spawn(number, read);
        self.scheduler.spawn(number, write);
        Rc::new(Instance { shared, reader, writer })
    }

    fn send_and_wait(&mut self, instance: usize, command: Command) {
        let signed = self.clients.borrow_mut().sign(&self.world.lock(), command);
        let number = signed.number;
        self.send(instance, signed);
        self.scheduler.run_for(Duration::from_secs(1));
        assert!(self.clients.borrow().has_succeeded(number), "a request failed although nothing was wrong");
    }

    fn send(&mut self, number: usize, signed: Signed) {
        let mut world = self.world.lock();
        let Some(proof) = signed.command.verify(&signed.headers, world.clock_of(number)) else { return };
        self.requests += 1;
        world.log(number, "got", format!("request {}, {}: {:?}", self.requests, signed.nonce(), signed.command));
        let request = Arc::new(Request {
            id: self.requests,
            instance: number,
            command: signed.command.clone(),
            nonce: signed.nonce(),
            proof,
            seed: Seed::new(self.rng.random()),
            arrived_at: world.model.now,
            earlier_validations: world.model.validations(number).len(),
        });
        let (instance, clients) = (self.instances[number].clone(), self.clients.clone());
        self.scheduler.spawn(number, async move {
            let outcome = match request.command {
                Command::Introspect { .. } => instance.look_up(&request).await,
                _ => instance.write(&request).await,
            };
            let mut world = instance.shared.database.world.lock();
            world.log(number, describe(&outcome), format!("to request {}", request.id));
            outcome.iter().for_each(|outcome| clients.borrow_mut().receive(&signed, outcome.as_ref().ok()));
        });
    }

    fn inject_fault(&mut self, number: usize) {
        let (world, instance) = (self.world.clone(), self.instances[number].clone());
        let log = |event| world.lock().log(number, event, "");
        let seconds =
            |rng: &mut StdRng, most: i64| time::Duration::milliseconds(rng.random_range(-most * 1000..most * 1000));
        match self.rng.random_range(0..20) {
            0..3 => {
                log("crashed");
                self.scheduler.kill(number);
                world.lock().runs.remove(&number);
                self.instances[number] = self.start(number);
            }
            3..5 => {
                log("froze");
                let most = if self.rng.random_bool(0.15) { 40 } else { 2 };
                self.scheduler.freeze(number, seconds(&mut self.rng, most).unsigned_abs());
            }
            5..7 => {
                log("lost cached records");
                let keys = Vec::from_iter(world.lock().rows.keys().filter(|_| self.rng.random()).cloned());
                keys.iter().for_each(|key| instance.shared.cache.forget(key));
            }
            7..10 => {
                log("cached stale records");
                let cached = |key: &Key| Some((key.clone(), instance.shared.cache.get(key)?));
                let current = world.lock().rows.keys().filter_map(cached).sample(&mut self.rng, 8);
                for (key, record) in self.old_records.iter().sample(&mut self.rng, 8) {
                    instance.shared.cache.loaded(key, record.clone());
                }
                self.old_records.extend(current);
            }
            10..14 => {
                log("had its clock set");
                let most = if self.rng.random_bool(0.15) { 600 } else { 15 };
                world.lock().skews.insert(number, seconds(&mut self.rng, most));
            }
            14..17 => {
                log("saw all clocks jump");
                let most = if self.rng.random_bool(0.15) { 900 } else { 60 };
                world.lock().jump += seconds(&mut self.rng, most).abs();
            }
            _ => self.clean_up(number),
        }
    }
}

impl Instance {
    async fn write(&self, request: &Arc<Request>) -> Result<Outcome, StoreError> {
        let (world, own) = (self.shared.database.world.clone(), request.clone());
        let transaction = move |txn: &mut Txn| {
            let run = own.run(txn);
            world.lock().runs.entry(own.instance).or_default().push_mut(run).outcome.clone()
        };
        let outcome = self.writer.write(1, request.seed, transaction).await;
        let model = &mut self.shared.database.world.lock().model;
        match &outcome {
            Ok(outcome) => model.check_acknowledged(request.id, outcome),
            Err(StoreError::Database(_) | StoreError::Timeout(_)) => {}
            Err(StoreError::Locked | StoreError::Clock { .. } | StoreError::RolledBack) => {
                model.check_failed(request.id)
            }
            Err(error) => panic!("request {} failed: {error}", request.id),
        }
        outcome
    }

    async fn look_up(&self, request: &Arc<Request>) -> Result<Outcome, StoreError> {
        let run = self.reader.read(&self.shared, |txn| request.run(txn)).await?;
        let world = self.shared.database.world.lock();
        world.model.check_look_up(&run, &world.settings);
        if let (Command::Introspect { grant }, Ok(Answer::Active(_))) = (&request.command, &run.outcome) {
            world.promises.check_is_live(&grant.id, request);
        }
        Ok(run.outcome)
    }
}

/// The event of an answer, in the trace and the counts.
fn describe(outcome: &Result<Outcome, StoreError>) -> &'static str {
    let Ok(outcome) = outcome else {
        return if matches!(outcome, Err(StoreError::Locked)) { "answered locked" } else { "answered unavailable" };
    };
    match outcome {
        Ok(Answer::Done) => "answered done",
        Ok(Answer::Issued(held)) if held.depth == 0 => "answered with a grant",
        Ok(Answer::Issued(_)) => "answered with a child",
        Ok(Answer::Allowed { .. }) => "answered allowed",
        Ok(Answer::Settled(_)) => "answered settled",
        Ok(Answer::Active(_)) => "answered active",
        Ok(Answer::Denied(why)) if why.contains("the standing rule") => "answered over the rule's ceiling",
        Ok(Answer::Denied(why)) if why.contains("ceiling_reached") => "answered over a grant's ceiling",
        Ok(Answer::Denied(why)) if why.contains("revoked") => "answered revoked",
        Ok(Answer::Denied(_)) => "answered denied",
        Err(error) if error.description.contains("already used") => "answered replayed",
        Err(error) if error.description.contains("grew stale") => "answered stale",
        Err(_) => "answered with an error",
    }
}
