//! A MySQL Group Replication cluster of three members behind MySQL Router.

use std::sync::Arc;

use mysql::prelude::Queryable;

use super::{expect_only_the_oversized_transaction_to_fail, find_free_port};
use crate::chaos::{self, ChaosTest};
use crate::support::*;

const GROUP_NAME: &str = "7d0f6a5e-2c1b-4f3a-9e8d-0123456789ab";

fn start_group() -> [Arc<Server>; 3] {
    let addresses = [(); 3].map(|()| format!("127.0.0.1:{}", find_free_port()));
    std::array::from_fn(|index| {
        let member = Server::start_flavor(
            "mysql-9.7",
            &[
                &format!("--server-id={}", index + 1),
                "--performance-schema=ON",
                "--report-host=127.0.0.1",
                "--plugin-load-add=group_replication.so",
                &format!("--group-replication-group-name={GROUP_NAME}"),
                &format!("--group-replication-local-address={}", addresses[index]),
                &format!("--group-replication-group-seeds={}", addresses.join(",")),
                "--group-replication-communication-stack=XCOM",
                "--group-replication-start-on-boot=OFF",
                "--group-replication-recovery-get-public-key=ON",
                "--group-replication-member-expel-timeout=0",
                // A new primary then accepts statements before it has applied its backlog.
                "--group-replication-consistency=EVENTUAL",
            ],
        );
        join_group(&member, index == 0);
        member
    })
}

fn join_group(member: &Server, is_first: bool) {
    let Server { user, password, .. } = member;
    let mut connection = member.connect(None);
    let sql = format!(
        "SET GLOBAL group_replication_bootstrap_group = {is_first};
         START GROUP_REPLICATION USER = '{user}', PASSWORD = '{password}';
         SET GLOBAL group_replication_bootstrap_group = OFF"
    );
    execute(&mut connection, &sql);
    let state_sql = "SELECT member_state FROM performance_schema.replication_group_members
                     WHERE member_id = @@server_uuid";
    wait_until("the member is online", || {
        connection.query_first(state_sql).unwrap() == Some("ONLINE".to_owned())
    });
}

fn make_primary(member: &Server) {
    let mut connection = member.connect(None);
    let uuid: String = connection
        .query_first("SELECT @@server_uuid")
        .unwrap()
        .unwrap();
    let sql = format!("SELECT group_replication_set_as_primary('{uuid}')");
    execute(&mut connection, &sql);
}

#[test]
#[ignore = "make test-cluster"]
fn applies_each_write_once_across_switchovers_and_a_crash() {
    let members = start_group();
    let router = ExternalProxy::start("cluster-router", &members[0]);
    let mut db = Database::create_on(members[0].clone(), PipelineMode::Pipelined, chaos::SCHEMA);
    db.restrict_privileges("ALL");
    let proxy = FaultProxy::start(router.port);
    let pool = db.open_pool_at(&[proxy.port], &format!("{}&workers=2", chaos::OPTIONS));
    let mut chaos = ChaosTest::new(db.clone(), (proxy, pool));
    for index in [1, 2, 0, 1, 2, 0] {
        chaos.set_database(db.with_server(&members[index]));
        chaos.run_round(|| make_primary(&members[index]));
    }

    execute(
        &mut members[1].connect(None),
        "SET GLOBAL group_replication_member_weight = 100",
    );
    let db = db.with_server(&members[1]);
    chaos.set_database(db.clone());
    chaos.run_round(|| {
        sleep_ms(100);
        members[0].kill();
        wait_until("a new primary is elected", || {
            db.query_value::<u8>("SELECT @@read_only") == 0
        });
    });
    chaos.print_report();

    expect_in_doubt_commit_to_be_replayed_on_the_new_primary(&db, &members[2], router.port);
    let limit_sql = "SET GLOBAL group_replication_transaction_size_limit = 150000";
    expect_only_the_oversized_transaction_to_fail(
        &db.with_server(&members[2]),
        router.port,
        limit_sql,
    );
}

fn expect_in_doubt_commit_to_be_replayed_on_the_new_primary(
    db: &Database,
    new_primary: &Arc<Server>,
    router_port: u16,
) {
    db.execute(super::SCHEMA);
    let proxy = FaultProxy::start(router_port);
    let pool = db.open_pool_at(&[proxy.port], "stall_timeout=10m");
    pool.run(super::create_increment()).expect_ok();
    proxy.schedule_fault(Trigger::Request("COMMIT"), Fault::Stall);
    pool.submit(super::create_increment());
    proxy.wait_for_faults(1);
    // The switchover would wait for the open transaction.
    db.kill_sessions();
    make_primary(new_primary);
    proxy.disconnect_all();
    expect_ok_in_order(&pool.drain(), 1);
    assert_eq!(super::query_total(&db.with_server(new_primary)), 2);
}
