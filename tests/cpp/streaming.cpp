// Streamed reads, whose rows are delivered in chunks.

#include "support.hpp"

#include <future>

namespace {

constexpr int row_count = 4000;

/// 40 MB, more than the socket buffers hold, so the server is still sending after the first chunk.
const char *const large_query = "SELECT id, REPEAT('x', 10000) FROM item ORDER BY id";

struct Items : Database {
    Items() {
        std::string sql = "INSERT INTO item (id) VALUES (1)";
        for (int id = 2; id <= row_count; ++id)
            sql += ", (" + std::to_string(id) + ")";
        admin.execute(sql);
    }

    /// Checks that `chunk` contains the next rows in id order.
    void consume_chunk(Result &chunk) {
        ++chunk_count;
        for (auto [id, text] : chunk.rows<int, std::string_view>())
            REQUIRE((id == ++received_row_count && text.size() == 10000));
    }

    int chunk_count = 0;
    int received_row_count = 0;
};

} // namespace

TEST_CASE_FIXTURE(Items, "stream delivers each row once and may exceed max_result_bytes") {
    Pool pool(make_url("max_result_bytes=1MiB"));
    const auto consume_chunk = [&](Result &chunk) { this->consume_chunk(chunk); };
    SUBCASE("as text") { pool.stream(large_query, consume_chunk); }
    SUBCASE("prepared") {
        pool.stream("SELECT id, REPEAT(?, 10000) FROM item ORDER BY id", "x", consume_chunk);
    }
    SUBCASE("as a job") { pool.stream(Job().add(large_query).binary(), consume_chunk); }
    CHECK(received_row_count == row_count);
    CHECK(chunk_count > 40);
}

TEST_CASE_FIXTURE(Items, "max_result_bytes limits each row of a stream") {
    Pool pool(make_url("max_result_bytes=25KiB"));
    pool.stream(large_query, [&](Result &chunk) { consume_chunk(chunk); });
    CHECK(received_row_count == row_count);
    CHECK_REJECTED(ASYNCPOOL_ERR_TOO_LARGE,
                   pool.stream("SELECT REPEAT('x', 30000)", [](Result &) {}));
}

TEST_CASE_FIXTURE(Items, "stream delivers a chunk for each result set and none on failure") {
    Pool pool(make_url());
    std::vector<std::size_t> chunk_sizes;
    const auto record_size = [&](Result &chunk) { chunk_sizes.push_back(chunk.row_count()); };
    admin.execute("CREATE PROCEDURE twice() BEGIN SELECT 1; SELECT id FROM item; END");
    pool.stream("SELECT id FROM item WHERE id < 0", record_size);
    pool.stream("CALL twice()", record_size);
    pool.stream("SELECT id FROM item WHERE id < 3 FOR UPDATE", record_size);
    pool.stream("DELETE FROM item WHERE id = 1", record_size);
    CHECK(CAPTURE_ERROR(pool.stream("SELECT nothing", record_size)).mysql_errno() == 1054);
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.stream(Job().add("DO 1").add("DO 2"), record_size));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.stream(Transaction().add("DO 1"), record_size));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, pool.stream(Job(), record_size));
    CHECK(chunk_sizes == std::vector<std::size_t>{0, 1, row_count, 2});
}

TEST_CASE_FIXTURE(Items, "a moved stream chunk outlives the callback") {
    Pool pool(make_url());
    std::vector<Result> retained_chunks;
    pool.stream(large_query, [&](Result chunk) { retained_chunks.push_back(std::move(chunk)); });
    pool.close();
    for (Result &chunk : retained_chunks)
        consume_chunk(chunk);
    CHECK(received_row_count == row_count);
}

TEST_CASE_FIXTURE(Items, "stream ends when its callback returns false or throws") {
    Pool pool(make_url("max_connections=1"));
    pool.stream(large_query, [&](Result &) { return ++chunk_count < 3; });
    CHECK(chunk_count == 3);
    CHECK_THROWS_AS(pool.stream(large_query, [&](Result &) -> bool { throw ++chunk_count; }), int);
    CHECK(chunk_count == 4);
    CHECK(pool.query("SELECT 'next'").one<std::string>() == "next");
}

TEST_CASE_FIXTURE(Items, "an interrupted stream fails and delivers no row twice") {
    Pool pool(make_url());
    SUBCASE("connection lost") {
        CHECK_REJECTED(ASYNCPOOL_ERR_CONNECTION, pool.stream(large_query, [&](Result &chunk) {
            consume_chunk(chunk);
            if (chunk_count == 1)
                kill_sessions();
        }));
    }
    SUBCASE("server error") {
        const char *sql = "SELECT id, REPEAT('x', 10000), EXP(id) FROM item ORDER BY id";
        CHECK(CAPTURE_ERROR(pool.stream(sql, [&](Result &chunk) {
                  consume_chunk(chunk);
              })).mysql_errno() == 1690);
    }
    SUBCASE("job timeout") {
        const auto consume_slowly = [&](Result &chunk) {
            consume_chunk(chunk);
            std::this_thread::sleep_for(200ms);
        };
        CHECK_REJECTED(ASYNCPOOL_ERR_TIMEOUT,
                       pool.stream(Job().add(large_query).timeout(2s), consume_slowly));
    }
    CHECK((received_row_count > 0 && received_row_count < row_count));
    CHECK(pool.query("SELECT 'next'").one<std::string>() == "next");
}

TEST_CASE_FIXTURE(Items, "a slow stream callback does not trigger stall_timeout") {
    Pool pool(make_url("stall_timeout=250ms"));
    // The server finishes sending this result while the callback handles the first chunk.
    pool.stream("SELECT id, REPEAT('x', 10000) FROM item WHERE id <= 20", [&](Result &chunk) {
        consume_chunk(chunk);
        if (chunk_count == 1)
            std::this_thread::sleep_for(750ms);
    });
    CHECK(received_row_count == 20);
    CHECK(chunk_count == 2);
}

TEST_CASE_FIXTURE(Items, "the callback of a stream may use the pool, but not close it") {
    Pool pool(make_url());
    pool.stream(large_query, [&](Result &chunk) {
        consume_chunk(chunk);
        if (chunk_count == 1) {
            CHECK(pool.query("SELECT COUNT(*) FROM item").one<int>() == row_count);
            pool.stream("SELECT 1", [](Result &) {});
            CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, pool.close());
            CHECK(pool_close(pool.raw(), 0) == ASYNCPOOL_ERR_MISUSE);
        }
    });
    CHECK(received_row_count == row_count);
    CHECK(pool.close());
}

TEST_CASE_FIXTURE(Items, "the callback of a stream may close another pool") {
    Pool(make_url()).stream("SELECT 1", [&](Result &) {
        Pool other(make_url());
        other.submit(Job().add("INSERT INTO item (id) VALUES (-1)"));
    });
    CHECK(admin.query("SELECT COUNT(*) FROM item WHERE id = -1").one<int>() == 1);
}

TEST_CASE_FIXTURE(Database, "close waits for a stream; after its timeout the pool rejects jobs") {
    std::uint32_t timeout_ms = 0;
    SUBCASE("without a timeout") {}
    SUBCASE("with a timeout") { timeout_ms = 1; }

    asyncpool *pool = nullptr;
    REQUIRE(pool_init(make_url().c_str(), &pool) == ASYNCPOOL_OK);
    std::future<asyncpool_status> closed;
    auto consume_chunk = [&] {
        closed = std::async(std::launch::async, pool_close, pool, timeout_ms);
        const auto wait_duration = timeout_ms ? TEST_TIMEOUT : 1s;
        CHECK((closed.wait_for(wait_duration) == std::future_status::ready) == (timeout_ms != 0));
        if (timeout_ms)
            CHECK(pool_async_query(pool, "DO 1", nullptr, 0, nullptr, nullptr) ==
                  ASYNCPOOL_ERR_CLOSED);
    };
    const auto call = [](asyncpool_result *, void *data) {
        return (*static_cast<decltype(consume_chunk) *>(data))(), true;
    };
    Job job;
    asyncpool_result *result = nullptr;
    CHECK(pool_stream(pool, job.add("SELECT 1").raw(), call, &consume_chunk, &result) ==
          ASYNCPOOL_OK);
    result_free(result);
    CHECK(closed.get() == (timeout_ms ? ASYNCPOOL_ERR_TIMEOUT : ASYNCPOOL_OK));
}
