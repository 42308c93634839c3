//! Multi-server setups: a MariaDB primary with a replica, and a Galera cluster.

mod group_replication;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use mysql::Row;
use mysql::prelude::Queryable;

use crate::chaos::{self, ChaosTest};
use crate::support::*;

for_each_pipeline_mode!(
    #[ignore = "make test-cluster"]
    switchover_under_load_loses_no_write,
    #[ignore = "make test-cluster"]
    in_doubt_commit_is_resolved_on_an_up_to_date_replica,
    #[ignore = "make test-cluster"]
    in_doubt_commit_is_unknown_on_a_lagging_replica,
    #[ignore = "make test-cluster"]
    read_only_replica_is_skipped_until_the_primary_restarts,
);

const SCHEMA: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)";

fn create_increment() -> Job {
    sql!("UPDATE t SET n = n + 1")
}

fn query_total(db: &Database) -> usize {
    db.query_value("SELECT n FROM t")
}

struct ReplicationPair {
    primary: Database,
    replica: Database,
}

impl ReplicationPair {
    fn start(mode: PipelineMode) -> Self {
        let primary = Server::start(&["--log-bin=log", "--server-id=1", "--sync-binlog=1"]);
        let replica = Server::start(&["--log-bin=log", "--server-id=2", "--read-only"]);
        let Server {
            port,
            user,
            password,
            ..
        } = &*primary;
        let start_replication = format!(
            "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port},
             master_user = '{user}', master_password = '{password}', master_use_gtid = slave_pos,
             master_connect_retry = 1; START SLAVE"
        );
        execute(&mut replica.connect(None), &start_replication);
        let mut primary = Database::create_on(primary, mode, SCHEMA);
        primary.restrict_privileges("ALL");
        let replica = primary.with_server(&replica);
        let pair = Self { primary, replica };
        pair.wait_for_replica();
        pair
    }

    fn wait_for_replica(&self) {
        let position: String = self.primary.query_value("SELECT @@gtid_binlog_pos");
        let mut replica = self.replica.server.connect(None);
        let wait = format!("SELECT MASTER_GTID_WAIT('{position}', 20)");
        if replica.query_first(wait).unwrap() != Some(0) {
            panic!("{:?}", replica.query_first::<Row, _>("SHOW SLAVE STATUS"));
        }
    }

    /// Returns a pool whose second increment is committed on the primary without a reply. The pool
    /// detects the lost reply only when the proxy disconnects it.
    fn open_pool_with_in_doubt_commit(&self, before_commit: impl FnOnce()) -> (FaultProxy, Pool) {
        let proxy = FaultProxy::start(self.primary.server.port);
        let ports = [proxy.port, self.replica.server.port];
        let pool = self.primary.open_pool_at(&ports, "stall_timeout=10m");
        pool.run(create_increment()).expect_ok();
        self.wait_for_replica();
        before_commit();
        proxy.schedule_fault(Trigger::AfterRequest("COMMIT"), Fault::Stall);
        pool.submit(create_increment());
        wait_until("the increment is committed", || {
            query_total(&self.primary) == 2
        });
        (proxy, pool)
    }
}

fn switchover_under_load_loses_no_write(mode: PipelineMode) {
    let pair = ReplicationPair::start(mode);
    let ports = [pair.primary.server.port, pair.replica.server.port];
    let pool = pair
        .primary
        .open_pool_at(&ports, "workers=2&checkout_timeout=40s");
    let mut count = 0;
    std::thread::scope(|scope| {
        let switchover = scope.spawn(|| {
            wait_until("the primary receives writes", || {
                query_total(&pair.primary) > 100
            });
            pair.primary.execute("SET GLOBAL read_only = 1");
            pair.wait_for_replica();
            pair.replica
                .execute("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = 0");
            let total_at_switchover = query_total(&pair.primary);
            wait_until("the promoted replica receives writes", || {
                query_total(&pair.replica) > total_at_switchover + 100
            });
        });
        while !switchover.is_finished() {
            pool.submit_all(vec![create_increment().keys(1, 0); 20]);
            pool.run_blocking(create_increment()).unwrap().expect_ok();
            expect_ok_in_order(&pool.drain(), 20);
            count += 21;
        }
    });
    assert_eq!(query_total(&pair.replica), count);
}

fn in_doubt_commit_is_resolved_on_an_up_to_date_replica(mode: PipelineMode) {
    let pair = ReplicationPair::start(mode);
    let (proxy, pool) = pair.open_pool_with_in_doubt_commit(|| ());
    pool.submit(create_increment());
    pair.wait_for_replica();
    pair.primary.server.kill();
    pair.replica
        .execute("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL read_only = 0");
    proxy.disconnect_all();
    expect_ok_in_order(&pool.drain(), 2);
    assert_eq!(query_total(&pair.replica), 3);
    // The second write has used a new row there.
    assert_eq!(pair.replica.count_rows("asyncpool_marker"), 2);
}

/// The write is in the replica's relay log, but has not been applied.
fn in_doubt_commit_is_unknown_on_a_lagging_replica(mode: PipelineMode) {
    let pair = ReplicationPair::start(mode);
    let (proxy, pool) =
        pair.open_pool_with_in_doubt_commit(|| pair.replica.execute("STOP SLAVE SQL_THREAD"));
    pair.replica.execute("SET GLOBAL read_only = 0");
    pair.primary.execute("SET GLOBAL read_only = 1");
    proxy.set_filter(|_, _| Some((0, Fault::Disconnect)));
    proxy.disconnect_all();
    pool.drain()[0].expect_status(ASYNCPOOL_ERR_UNKNOWN);

    // The pool must not have written anything that prevents the replica from applying it.
    pair.replica.execute("START SLAVE");
    pair.wait_for_replica();
    assert_eq!(query_total(&pair.replica), 2);
    pool.run(create_increment()).expect_ok();
    assert_eq!(query_total(&pair.replica), 3);
}

fn read_only_replica_is_skipped_until_the_primary_restarts(mode: PipelineMode) {
    let pair = ReplicationPair::start(mode);
    let (proxy, pool) = pair.open_pool_with_in_doubt_commit(|| pair.replica.execute("STOP SLAVE"));
    pool.submit(create_increment());
    pair.primary.server.kill();
    proxy.disconnect_all();
    wait_until("the pool state is not UP", || {
        pool.state() != ASYNCPOOL_STATE_UP
    });
    pair.primary.server.restart();
    expect_ok_in_order(&pool.drain(), 2);
    assert_eq!(
        (query_total(&pair.primary), query_total(&pair.replica)),
        (3, 1)
    );
}

fn find_free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn start_galera() -> [Arc<Server>; 3] {
    let mut peers = Vec::new();
    [(); 3].map(|()| {
        let address = format!("127.0.0.1:{}", find_free_port());
        let node = Server::start(&[
            "--wsrep-on",
            "--wsrep-provider=/usr/lib/galera/libgalera_smm.so",
            &format!("--wsrep-cluster-address=gcomm://{}", peers.join(",")),
            &format!("--wsrep-node-address={address}"),
            &format!(
                "--wsrep-provider-options=gmcast.listen_addr=tcp://{address};\
                 ist.recv_addr=127.0.0.1:{};gcache.size=16M",
                find_free_port()
            ),
            // The rsync method fails as root, because its daemon drops its privileges.
            "--wsrep-sst-method=mariabackup",
            "--wsrep-sst-auth=root:",
            &format!("--wsrep-sst-receive-address=127.0.0.1:{}", find_free_port()),
            "--binlog-format=ROW",
            "--innodb-autoinc-lock-mode=2",
        ]);
        peers.push(address);
        node
    })
}

/// Behind a load balancer each reconnect reaches another node, which cannot kill the old session.
#[test]
#[ignore = "make test-cluster"]
fn galera_applies_each_write_once() {
    let nodes = start_galera();
    for mode in [PipelineMode::Pipelined, PipelineMode::NonPipelined] {
        let db = Database::create_on(nodes[0].clone(), mode, chaos::SCHEMA);
        assert_eq!(db.get_server_status("wsrep_cluster_size"), "3");
        let (proxy, pool) = db.open_proxied_pool(chaos::OPTIONS);
        proxy.route_to(&nodes.each_ref().map(|node| node.port));
        let mut chaos = ChaosTest::new(db, (proxy, pool));
        for _ in 0..12 {
            chaos.run_round(|| ());
        }
        chaos.print_report();
    }
    expect_marker_rows_of_other_nodes_to_survive(&nodes);
    let db = Database::create_on(nodes[0].clone(), PipelineMode::Pipelined, "DO 0");
    let limit_sql = "SET GLOBAL wsrep_max_ws_size = 150000";
    expect_only_the_oversized_transaction_to_fail(&db, db.server.port, limit_sql);
}

/// Named locks are local to a node, so each of these connections looks closed to the other nodes.
fn expect_marker_rows_of_other_nodes_to_survive(nodes: &[Arc<Server>]) {
    let db = Database::create_on(nodes[0].clone(), PipelineMode::Pipelined, SCHEMA);
    let pool = db.open_pool("journal=off");
    pool.run(create_increment()).expect_ok();
    let row_id: String = db.query_value("SELECT id FROM asyncpool_marker");
    let newer_rows = (0..200).map(|id| format!("({id}, 1, NOW(6))"));
    db.execute(&format!(
        "INSERT INTO asyncpool_marker VALUES ('expired', 1, NOW() - INTERVAL 30 DAY), {}",
        newer_rows.collect::<Vec<_>>().join(",")
    ));
    let other_db = db.with_server(&nodes[1]);
    assert_eq!(other_db.count_rows("asyncpool_marker"), 202);
    other_db.open_pool("").run(create_increment()).expect_ok();
    let count_rows = |id| db.count_rows(&format!("asyncpool_marker WHERE id = '{id}'"));
    assert_eq!((count_rows(&*row_id), count_rows("expired")), (1, 0));
}

/// `limit_sql` limits a transaction to between 100 and 200 kB. A group of the small jobs exceeds that.
fn expect_only_the_oversized_transaction_to_fail(db: &Database, port: u16, limit_sql: &str) {
    db.execute("CREATE TABLE blobs (id INT PRIMARY KEY, data LONGBLOB)");
    let pool = db.open_pool_at(&[port], "");
    db.execute(limit_sql);
    let sizes = [[30_000; 10].as_slice(), &[400_000], &[30_000; 10]].concat();
    let create_insert =
        |(id, size): (usize, usize)| sql!("INSERT INTO blobs VALUES (?, ?)", id, vec![0_u8; size]);
    let mut outcomes = pool.run_batched(sizes.into_iter().enumerate().map(create_insert));
    let oversized = outcomes.remove(10);
    println!("{}: {}", oversized.errno, oversized.message);
    oversized.expect_status(ASYNCPOOL_ERR_SQL);
    expect_ok_in_order(&outcomes, 20);
    assert_eq!(db.count_rows("blobs"), 20);
    assert!(pool.stats().reconnects < 15, "{}", pool.stats().reconnects);
}
