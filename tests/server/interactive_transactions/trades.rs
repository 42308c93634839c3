//! 200 concurrent trades in a main loop, while the proxy disconnects them at random bytes.

use std::{cell::RefCell, rc::Rc, time::Instant};

use crate::support::*;

const TRADE_COUNT: usize = 200;
const PLAYER_COUNT: usize = 20;
const INITIAL_GOLD: i32 = 100;

struct Trade {
    transaction: Transaction,
    id: usize,
    buyer: usize,
    seller: usize,
    price: i32,
    results: Rc<RefCell<Results>>,
}

#[derive(Default)]
struct Results {
    committed_ids: Vec<usize>,
    declined_count: usize,
    failures: Vec<Outcome>,
}

impl Results {
    fn get_count(&self) -> usize {
        self.committed_ids.len() + self.declined_count + self.failures.len()
    }
}

impl Trade {
    fn start(self: Rc<Self>) {
        let select = sql!(
            "SELECT gold FROM player WHERE id = ? FOR UPDATE",
            self.buyer
        );
        self.submit(select, |trade, outcome| {
            let gold: i32 = outcome.text().parse().unwrap();
            if gold < trade.price {
                return trade.results.borrow_mut().declined_count += 1;
            }
            // The absolute value is wrong unless the row has stayed locked.
            let remaining_gold = gold - trade.price;
            let job = Job::batch([
                sql!(
                    "UPDATE player SET gold = ? WHERE id = ?",
                    remaining_gold,
                    trade.buyer
                ),
                sql!(
                    "UPDATE player SET gold = gold + ? WHERE id = ?",
                    trade.price,
                    trade.seller
                ),
                sql!("INSERT INTO trade VALUES (?)", trade.id),
            ]);
            trade.submit(job, |trade, _| {
                trade.submit(sql!("COMMIT"), |trade, _| {
                    trade.results.borrow_mut().committed_ids.push(trade.id)
                })
            });
        });
    }

    fn submit(self: &Rc<Self>, job: Job, on_success: fn(Rc<Self>, Outcome)) {
        let trade = self.clone();
        self.transaction.submit_with_callback(job, move |outcome| {
            if outcome.is_ok() {
                on_success(trade, outcome);
            } else if trade.transaction.restart() {
                trade.start();
            } else {
                trade.results.borrow_mut().failures.push(outcome);
            }
        });
    }
}

#[test]
fn concurrent_trades_conserve_gold_under_disconnects() {
    let players: Vec<_> = (0..PLAYER_COUNT)
        .map(|id| format!("({id}, {INITIAL_GOLD})"))
        .collect();
    let schema = format!(
        "CREATE TABLE player (id INT PRIMARY KEY, gold INT NOT NULL); CREATE TABLE trade (id INT);
         INSERT INTO player VALUES {}",
        players.join(",")
    );
    let database = Database::new(PipelineMode::Pipelined, &schema);
    let (proxy, pool) = database.open_proxied_pool("");
    let mut random = fastrand::Rng::with_seed(get_seed());
    let mut fault_random = random.fork();
    proxy.set_filter(move |direction, bytes| {
        let is_commit = direction == Direction::Request && bytes.ends_with(b"COMMIT");
        match fault_random.u8(..if is_commit { 10 } else { 200 }) {
            0 => Some((fault_random.usize(..bytes.len()), Fault::Disconnect)),
            1 if is_commit => Some((bytes.len(), Fault::DropReply)),
            _ => None,
        }
    });

    let results = Rc::<RefCell<Results>>::default();
    // While the proxy is paused, a call that waited for the server would not return.
    proxy.pause();
    for id in 0..TRADE_COUNT {
        let buyer = random.usize(..PLAYER_COUNT);
        let trade = Trade {
            transaction: pool.begin_transaction(0),
            id,
            buyer,
            seller: (buyer + random.usize(1..PLAYER_COUNT)) % PLAYER_COUNT,
            price: random.i32(1..80),
            results: results.clone(),
        };
        Rc::new(trade).start();
    }
    let start_time = Instant::now();
    while results.borrow().get_count() < TRADE_COUNT {
        proxy.resume();
        sleep_ms(2);
        proxy.pause();
        let frame_start_time = Instant::now();
        pool.poll();
        assert!(frame_start_time.elapsed() < ms(2000));
        assert!(start_time.elapsed() < 2 * TEST_TIMEOUT);
    }
    proxy.clear_filter();
    proxy.resume();

    let mut results = results.take();
    assert_eq!(results.failures, []);
    results.committed_ids.sort();
    let stored_ids: Vec<usize> = database.query_rows("SELECT id FROM trade ORDER BY id");
    assert_eq!(stored_ids, results.committed_ids);
    let total_gold: i32 = database.query_value("SELECT SUM(gold) FROM player");
    assert_eq!(total_gold, INITIAL_GOLD * PLAYER_COUNT as i32);
    assert_eq!(database.count_rows("player WHERE gold < 0"), 0);
    let stats = pool.stats();
    println!(
        "{} committed, {} declined, {} disconnects, {} restarts after them, {} after deadlocks, {} commits resolved",
        stored_ids.len(),
        results.declined_count,
        proxy.fault_count(),
        stats.replays,
        stats.retries,
        stats.settled
    );
    assert!(stats.replays > 0 && stats.settled > 0 && results.declined_count > 0);
}
