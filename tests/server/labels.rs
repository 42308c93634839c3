//! A job's label in the log.

use crate::support::*;

#[test]
fn slow_query_and_failure_entries_show_the_label_as_text() {
    let pool = Database::new(PipelineMode::Pipelined, "DO 0").open_pool("slow_query_time=20ms");
    pool.take_log();
    let label = format!("shop.lua\n\"%s\0{}", "é".repeat(200));
    let jobs = [
        sql!("SELECT SLEEP(0.03)"),
        sql!("SELECT SLEEP(0.03), LAST_INSERT_ID(1)"),
        sql!("SELECT missing"),
    ];
    for job in jobs {
        pool.fire_and_forget(&job.label(&label)).unwrap();
    }
    pool.run(sql!("SELECT 1")).expect_ok();
    let expected = format!(r#" with the label "shop.lua\n\"%s\0{}""#, "é".repeat(93));
    let entries = pool.take_log().into_iter();
    let labelled = entries.filter(|entry| entry.message.contains(&expected));
    let events: Vec<_> = labelled.map(|entry| entry.event).collect();
    let slow_query = ASYNCPOOL_EVENT_SLOW_QUERY;
    assert!(events.starts_with(&[slow_query, slow_query]), "{events:?}");
    assert_eq!(events.last(), Some(&ASYNCPOOL_EVENT_JOB_FAILED));
}
