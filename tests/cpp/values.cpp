// Parameters, getters and rows.

#include "support.hpp"

#include <limits>

namespace {

enum class Race : std::uint8_t { orc = 2, gnome = 200 };

using Bytes = std::vector<unsigned char>;

/// Checks that `value` is unchanged after a write and a read, with both protocols.
template <class T> void check_round_trip(Pool &pool, const std::string &type, const T &value) {
    INFO(type);
    pool.execute("CREATE TABLE cell (v " + type + ")");
    pool.execute("INSERT INTO cell VALUES (?)", value);
    CHECK((pool.query("SELECT v FROM cell").one<T>() == value));
    CHECK((pool.run(Job("SELECT v FROM cell").binary()).one<T>() == value));
    pool.execute("DROP TABLE cell");
}

template <class T> void check_limits(Pool &pool) {
    const std::string low = std::to_string(std::numeric_limits<T>::min());
    const std::string high = std::to_string(std::numeric_limits<T>::max());
    INFO(low, " to ", high);
    const std::string sql = "SELECT ?, ?, " + low + " - 1.0, " + high + " + 1.0, " + high;
    Result result = pool.query(sql, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
    const Row row = result.one();
    CHECK(row.get<T>(0) == std::numeric_limits<T>::min());
    CHECK(row.get<T>(1) == std::numeric_limits<T>::max());
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<T>(2));
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<std::optional<T>>(3));
    CHECK(row.get<T>(4) == std::numeric_limits<T>::max());
    CHECK(pool.query("SELECT " + high).one<T>() == std::numeric_limits<T>::max());
}

constexpr const char *three_rows =
    "SELECT 1 AS id, 'a' AS name UNION SELECT 2, NULL UNION SELECT 3, ''";

} // namespace

TEST_CASE_FIXTURE(Database, "values round-trip with both protocols") {
    Pool pool(make_url());
    check_round_trip(pool, "BOOL", true);
    check_round_trip(pool, "TINYINT UNSIGNED", Race::gnome);
    check_round_trip(pool, "BIGINT", INT64_MIN);
    check_round_trip(pool, "BIGINT UNSIGNED", UINT64_MAX);
    check_round_trip(pool, "BIT(12)", 0xA05u);
    check_round_trip(pool, "FLOAT", 0.1f);
    check_round_trip(pool, "DOUBLE", 0.1 + 0.2);
    check_round_trip(pool, "TEXT", std::string("a\0'\\\xF0\x9F\x98\x80", 8));
    check_round_trip(pool, "BLOB", Bytes{0, 255, 39});
    check_round_trip(pool, "BLOB NOT NULL", std::vector<std::byte>{});
    check_round_trip(pool, "DATETIME(3)", std::string("2020-05-06 07:08:09.120"));
    check_round_trip(pool, "INT", std::optional<int>());
    check_round_trip(pool, "TEXT", std::optional<std::string>(""));
}

TEST_CASE_FIXTURE(Database, "a getter reports a number that does not fit") {
    Pool pool(make_url());
    check_limits<bool>(pool);
    check_limits<std::int8_t>(pool);
    check_limits<std::uint8_t>(pool);
    check_limits<std::int16_t>(pool);
    check_limits<std::uint32_t>(pool);
    check_limits<std::int32_t>(pool);
    check_limits<long long>(pool);
    check_limits<std::uint64_t>(pool);

    Result result =
        pool.query("SELECT 1.5, 'secret' AS word, 1e39, 256, NULL AS nothing, 3.4028235e38");
    const Row row = result.one();
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<int>(0));
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<double>(1));
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<float>(2));
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, row.get<Race>(3));
    CHECK(row.get<float>(5) == std::numeric_limits<float>::max());
    CHECK(std::string(CAPTURE_ERROR(row.get<int>(1)).what()) ==
          "column 1 (word) contains a value that does not fit the requested type");
    CHECK_REJECTED(ASYNCPOOL_ERR_NULL, row.get<int>("nothing"));
    CHECK_REJECTED(ASYNCPOOL_ERR_NULL, row.get<std::string>("nothing"));
}

TEST_CASE_FIXTURE(Database, "text parameters distinguish NULL from empty") {
    Pool pool(make_url());
    const auto echo = [&](const auto &param) {
        return pool.query("SELECT ?", param)
            .template one<std::optional<std::string>>()
            .value_or("NULL");
    };
    const char *null_pointer = nullptr;
    const char full[2] = {'a', 'b'};
    char padded[8] = "cd";
    CHECK(echo(nullptr) == "NULL");
    CHECK(echo(std::nullopt) == "NULL");
    CHECK(echo(null_pointer) == "NULL");
    CHECK(echo(std::string_view()) == "");
    CHECK(echo(Blob{nullptr, 0}) == "");
    CHECK(echo(full) == "ab");
    CHECK(echo(padded) == "cd");
    CHECK(echo(&padded[1]) == "d");
    CHECK(echo(Blob{full, 1}) == "a");
    CHECK(echo(Value ASYNCPOOL_INT(3)) == "3");
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, echo(std::numeric_limits<double>::quiet_NaN()));

    Result sum = pool.query("SELECT CAST(? AS DECIMAL(30, 10)) + 1",
                            Decimal{"12345678901234567890.0123456789"});
    CHECK((sum.one<Decimal>().digits == "12345678901234567891.0123456789"));

    std::vector<Value> params{to_value(1), to_value("two")};
    CHECK(pool.future("SELECT CONCAT(?, ?)", params).get().one<std::string>() == "1two");
}

TEST_CASE_FIXTURE(Database, "rows are read by loop, by index and by name") {
    Pool pool(make_url());
    Result result = pool.query(three_rows);
    std::string text;
    for (const Row row : result)
        text +=
            row.get<std::string>(0) + (row.is_null("NAME") ? "-" : row.get<std::string>("name"));
    for (const auto [id, name] : result.rows<int, std::optional<std::string_view>>())
        text += std::to_string(id) + std::string(name.value_or("-"));
    for (const int id : pool.query(three_rows).seek(0).rows<int>())
        text += std::to_string(id);
    CHECK(text == "1a2-31a2-3123");

    CHECK(result.row_count() == 3);
    CHECK(result.column_index(std::string("name")) == 1);
    CHECK(std::string(result.column(1).name) == "name");
    CHECK(result.column("name").kind == ASYNCPOOL_TYPE_TEXT);
    CHECK(result.columns_id() == pool.query(three_rows).columns_id());
    CHECK(result.first<int>() == 1);
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, result.one<int>());
    CHECK_FALSE(pool.query("SELECT id FROM item").first<int>());
    CHECK_REJECTED(ASYNCPOOL_ERR_RANGE, pool.query("SELECT id FROM item").one<int>());

    const Row row = *result.first();
    CHECK(contains(CAPTURE_ERROR(row.get<int>("missing")).what(), "missing"));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, row.get<std::optional<std::string>>(2));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, row.get<std::optional<int>>(-1));
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, row.is_null(2));
}

TEST_CASE_FIXTURE(Database, "a stale Row throws instead of reading another row") {
    Pool pool(make_url());
    Result result = pool.query(three_rows);
    const Row row = *result.first();
    const auto name = row.get<std::string_view>(1);
    result.next_row();
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, row.get<int>(0));
    CHECK((name == "a"));

    int pair_count = 0;
    const auto run_nested_loop = [&](Result &inner) {
        for ([[maybe_unused]] const Row outer : result)
            for ([[maybe_unused]] const Row other : inner)
                ++pair_count;
    };
    Result second = result.clone();
    run_nested_loop(second);
    CHECK(pair_count == 9);
    CHECK_REJECTED(ASYNCPOOL_ERR_MISUSE, run_nested_loop(result));
}

TEST_CASE_FIXTURE(Database, "reading a failed result throws instead of returning no rows") {
    Pool pool(make_url());
    Result failed = pool.run(Job("SELECT missing"));
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.begin());
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.empty());
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.first<int>());
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.affected_rows());
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.insert_id());
    CHECK_REJECTED(ASYNCPOOL_ERR_SQL, failed.fetch(nullptr, 0));
    CHECK_THROWS_AS(Result().begin(), Error);
}

TEST_CASE_FIXTURE(Database, "each result set of a CALL is read, also before an error") {
    admin.execute("CREATE PROCEDURE sets(fail BOOL) BEGIN SELECT 1; "
                  "IF fail THEN SIGNAL SQLSTATE '45000'; END IF; SELECT 2, 3; END");
    Pool pool(make_url());
    Result result = pool.query("CALL sets(?)", false);
    CHECK(result.set_count() == 2);
    CHECK(result.one<int>() == 1);
    REQUIRE(result.next_set());
    CHECK(result.one<int>() == 2);
    CHECK((result.one<int, int>() == std::tuple(2, 3)));
    CHECK_FALSE(result.next_set());

    Result failed = pool.run(Job("CALL sets(TRUE)"));
    CHECK(failed.mysql_errno() == 1644);
    REQUIRE(failed.next_row());
    CHECK(failed.row().get<int>(0) == 1);
}

TEST_CASE_FIXTURE(Database, "rows are read in bulk") {
    Pool pool(make_url());
    Result result = pool.query(three_rows);
    Value cells[5];
    CHECK_REJECTED(ASYNCPOOL_ERR_ARGUMENT, result.fetch(cells, 1));
    CHECK(result.fetch(cells, 5) == 2);
    CHECK(cells[2].integer == 2);
    CHECK(cells[3].kind == ASYNCPOOL_TYPE_NULL);
    CHECK(result.fetch(cells, 5) == 1);
    CHECK(result.fetch(cells, 5) == 0);
}

TEST_CASE("a zero or negative duration does not disable the timeout") {
    CHECK(Timeout().raw() == 0);
    CHECK(Timeout(0s).raw() == 1);
    CHECK(Timeout(-5s).raw() == 1);
    CHECK(Timeout(10us).raw() == 1);
    CHECK(Timeout(1.5s).raw() == 1500);
    CHECK(Timeout(std::chrono::hours::max()).raw() == UINT32_MAX);
    CHECK(Budget(2ms).raw() == 2000);
}
