// Interactive transactions by callback and by future, expected row counts and labels.

#include "support.hpp"

namespace {

/// Waits for the row locks of any open transaction.
std::int64_t count_items_after_locks(Database &database) {
    return database.query_integer("SELECT COUNT(*) FROM item FOR UPDATE");
}

InteractiveTransaction insert_item(InteractiveTransaction transaction) {
    transaction.future("INSERT INTO item (n) VALUES (?)", 1).get();
    return transaction;
}

} // namespace

TEST_CASE_FIXTURE(Database, "callbacks keep a transaction open, and the last copy rolls back") {
    Pool pool(make_url("transaction_idle_timeout=0"));
    for (const bool commits : {false, true}) {
        bool is_done = false;
        {
            const InteractiveTransaction transaction = insert_item(pool.begin_transaction());
            transaction.async_query("SELECT COUNT(*) FROM item", [&, transaction](Result &result) {
                transaction.async_query("UPDATE item SET n = ?", result.one<int>() + 1);
                is_done = !commits;
                if (commits)
                    transaction.commit([&](Result &commit) { is_done = commit.ok(); });
            });
        }
        poll_until(pool, [&] { return is_done; });
        CHECK(count_items_after_locks(*this) == commits);
    }
    CHECK(query_integer("SELECT n FROM item") == 2);
}

TEST_CASE_FIXTURE(Database, "a transaction cannot commit after its owner or a statement is lost") {
    Pool pool(make_url("transaction_idle_timeout=0"));
    Owner owner(pool);
    const InteractiveTransaction owned = insert_item(owner.begin_transaction());
    owned.async_query("SELECT 1", [](Result &) { FAIL("the callback was dropped"); });
    CHECK(owner.cancel_all() == 1);
    CHECK(count_items_after_locks(*this) == 0);

    const InteractiveTransaction incomplete = insert_item(pool.begin_transaction());
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, incomplete.async_query("SELECT :a", named("b", 1)));
    CHECK_FALSE(incomplete.future("COMMIT").take().ok());
    CHECK(count_items_after_locks(*this) == 0);

    const InteractiveTransaction open = insert_item(pool.begin_transaction());
    pool = Pool(make_url());
    CHECK(count_items_after_locks(*this) == 0);
    CHECK_REJECTED(ASYNCPOOL_ERR_CLOSED, open.commit());
}

TEST_CASE_FIXTURE(Database,
                  "a failed job keeps its expected row counts, and a reused one its label") {
    Transaction job;
    job.label("shop");
    for (int round = 0; round < 2; ++round) {
        job.add("INSERT INTO item (n) VALUES (1)")
            .add("DELETE FROM item WHERE n = 2")
            .expect_rows(1);
        const Result result = admin.future(job).take();
        CHECK(result.status() == ASYNCPOOL_ERR_ROW_COUNT);
        const Job failed = *result.failed_job();
        CHECK(failed.get_label() == "shop");
        CHECK((!failed.get_expected_rows(0) && failed.get_expected_rows(1) == 1u));
    }
    CHECK(count_items() == 0);
}
