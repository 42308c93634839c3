// Parameters, fields and results, with each host's API and conversion rules.
#include "support.h"

#include <limits>

using namespace std::string_literals;
using Bytes = std::vector<uint8>;

namespace {

#ifdef HOST_azerothcore
constexpr bool isAzerothCore = true;
#else
constexpr bool isAzerothCore = false;
#endif

template <typename T>
constexpr T minimum = std::numeric_limits<T>::lowest();
template <typename T>
constexpr T maximum = std::numeric_limits<T>::max();

/// Calls `check` with the first row of `sql`, as a text query and as a prepared one.
void ForEachProtocol(std::string const& sql, std::function<void(Field*, bool text)> const& check) {
    OpenPool({sql});
    QueryResult const text = CharacterDatabase.Query(sql.c_str());
    PreparedQueryResult const binary = CharacterDatabase.Query(BindStatement(0));
    CHECK(text && binary);
    check(text->Fetch(), true);
    check(binary->Fetch(), false);
}

} // namespace

TEST(every_type_round_trips) {
    RunAdminQuery(
        "CREATE TABLE t (a TINYINT, b SMALLINT, c INT, d BIGINT, e TINYINT UNSIGNED, f SMALLINT "
        "UNSIGNED, g INT UNSIGNED, h BIGINT UNSIGNED, i FLOAT, j DOUBLE, k TEXT, l BLOB, m BIT(1), "
        "n BLOB, o BLOB, p TEXT)");
    OpenPool({"INSERT INTO t VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)"});
    std::string const text = "Thrall's \\ \xF0\x9F\x90\xBA", notUtf8 = "\xFF\0\xC3("s;
    Bytes const bytes = {0, 255, 39, 0};
    CharacterDatabase.DirectExecute(
        BindStatement(0, minimum<int8>, minimum<int16>, minimum<int32>, minimum<int64>,
                      maximum<uint8>, maximum<uint16>, maximum<uint32>, maximum<uint64>, -8949.95f,
                      0.1, text, bytes, true, notUtf8, Bytes(), std::string_view()));

    ForEachProtocol("SELECT * FROM t", [&](Field* row, bool) {
        CHECK(GetValue<int8>(row[0]) == minimum<int8> && GetValue<int16>(row[1]) == minimum<int16>);
        CHECK(GetValue<int32>(row[2]) == minimum<int32> &&
              GetValue<int64>(row[3]) == minimum<int64>);
        CHECK(GetValue<uint8>(row[4]) == maximum<uint8> &&
              GetValue<uint16>(row[5]) == maximum<uint16>);
        CHECK(GetValue<uint32>(row[6]) == maximum<uint32> &&
              GetValue<uint64>(row[7]) == maximum<uint64>);
        CHECK(GetValue<float>(row[8]) == -8949.95f &&
              GetValue<double>(row[8]) == double(-8949.95f));
        CHECK(GetValue<double>(row[9]) == 0.1);
        CHECK(GetValue<std::string>(row[10]) == text && GetValue<Bytes>(row[11]) == bytes);
        CHECK(GetValue<bool>(row[12]) && GetValue<std::string_view>(row[13]) == notUtf8);
        CHECK(!row[14].IsNull() && GetValue<Bytes>(row[14]).empty());
        CHECK(!row[15].IsNull() && GetValue<std::string>(row[15]).empty());
    });
    CHECK(!LogContains("ERROR"));
}

TEST(null_converts_to_the_host_default) {
    ForEachProtocol("SELECT NULL, MAX(1) FROM DUAL WHERE FALSE", [](Field* row, bool) {
        for (Field const& field : {row[0], row[1]}) {
            CHECK(field.IsNull() && !GetValue<bool>(field) && GetValue<uint32>(field) == 0);
            CHECK(GetValue<float>(field) == (isAzerothCore ? 1 : 0));
            CHECK(GetValue<std::string>(field).empty() && GetValue<Bytes>(field).empty());
        }
    });
}

TEST(numbers_convert_by_value) {
    RunAdminQuery("CREATE TABLE t (small TINYINT UNSIGNED)");
    RunAdminQuery("INSERT INTO t VALUES (200), (100)");
    ForEachProtocol(
        "SELECT MAX(small), COUNT(*), SUM(small), AVG(small), 18446744073709551615.00, "
        "'42', 2.5, 1e0 / 4 FROM t",
        [](Field* row, bool) {
            CHECK(GetValue<uint64>(row[0]) == 200 && GetValue<float>(row[0]) == 200);
            CHECK(GetValue<std::string>(row[0]) == "200" && GetValue<uint8>(row[1]) == 2);
            CHECK(GetValue<uint32>(row[2]) == 300 && GetValue<double>(row[2]) == 300);
            CHECK(GetValue<uint8>(row[3]) == 150 && GetValue<uint64>(row[4]) == maximum<uint64>);
            CHECK(GetValue<int32>(row[5]) == 42 && GetValue<float>(row[6]) == 2.5f);
            CHECK(GetValue<std::string>(row[7]) == "0.25");
        });
    CHECK(!LogContains("ERROR"));
}

TEST(minus_one_as_unsigned_follows_the_host_rule) {
    for (std::string const table : {"spell", "spell_dbc"})
        RunAdminQuery("CREATE TABLE " + table + " SELECT -1 AS mask");
    ForEachProtocol("SELECT a.mask, b.mask FROM spell a, spell_dbc b", [](Field* row, bool text) {
        CHECK(GetValue<uint32>(row[0]) == (isAzerothCore && text ? 0 : maximum<uint32>));
        CHECK(GetValue<uint32>(row[1]) == maximum<uint32>);
    });
    CHECK(LogContains("(a.mask") == isAzerothCore && !LogContains("(b.mask"));
}

TEST(two_as_bool_follows_the_host_rule) {
    ForEachProtocol("SELECT 0, 1, 2", [](Field* row, [[maybe_unused]] bool text) {
        CHECK(!GetValue<bool>(row[0]) && GetValue<bool>(row[1]));
#if defined(HOST_trinitycore)
        CHECK(!GetValue<bool>(row[2]));
#elif defined(HOST_master)
        CHECK(GetValue<bool>(row[2]));
#else
        CHECK(GetValue<bool>(row[2]) == !text);
#endif
    });
}

TEST(conversion_error_is_logged_once_per_column) {
    OpenPool();
    QueryResult const result =
        CharacterDatabase.Query("SELECT 300 AS level, 'x' AS gold UNION SELECT 301, 'y'");
    CHECK(GetValue<uint8>((*result)[0]) == (isAzerothCore ? 0 : 300 - 256));
    CHECK(GetValue<uint32>((*result)[1]) == 0);
    CHECK(LogContains("ERROR sql.sql Field 0 (level") && LogContains("from 0 to 255") &&
          LogContains("(gold"));

    std::string const before = GetLogText();
    CHECK(result->NextRow());
    GetValue<uint8>((*result)[0]);
    CHECK(GetLogText() == before);
}

TEST(text_result_returns_the_server_text_unchanged) {
    OpenPool();
    QueryResult const result = CharacterDatabase.Query(
        "SELECT 1.50, 1e20, CAST('2010-12-07 01:02:03' AS DATETIME), CAST('-100:00:01' AS TIME)");
    std::size_t column = 0;
    for (char const* expected : {"1.50", "1e20", "2010-12-07 01:02:03", "-100:00:01"})
        CHECK(GetValue<std::string>((*result)[column++]) == expected);
}

TEST(result_is_null_if_empty_and_otherwise_starts_at_the_first_row) {
    RunAdminQuery("CREATE TABLE t (id INT PRIMARY KEY)");
    OpenPool({"SELECT id FROM t WHERE id > ? ORDER BY id", "INSERT INTO t VALUES (?)"});
    CHECK(!CharacterDatabase.Query("SELECT id FROM t") &&
          !CharacterDatabase.Query(BindStatement(0, 0)));
    CHECK(!CharacterDatabase.Query("INSERT INTO t VALUES (1), (2)"));
    CHECK(!CharacterDatabase.Query(BindStatement(1, 3)) && !CharacterDatabase.Query(""));

    PreparedQueryResult const result = CharacterDatabase.Query(BindStatement(0, 0));
    CHECK(result->GetRowCount() == 3 && result->GetFieldCount() == 1);
    std::string actual;
    do
        actual += std::to_string(GetValue<int32>(result->Fetch()[0]));
    while (result->NextRow());
    CHECK(actual == "123" && !result->Fetch() && !result->NextRow());
}

TEST(fields_are_valid_for_the_lifetime_of_their_result) {
    std::string const sql = "SELECT 'first', 1 UNION SELECT 'second', 2";
    OpenPool({sql});
    QueryResult const text = CharacterDatabase.Query(sql.c_str());
    PreparedQueryResult const binary = CharacterDatabase.Query(BindStatement(0));
    CHECK(CharacterDatabase.Open() == 0); // Frees the pool that produced both results.

    Field* const sharedRow = text->Fetch();
    auto const firstName = GetValue<std::string_view>(sharedRow[0]);
    CHECK(text->NextRow() && GetValue<int32>(sharedRow[1]) == 2);
    CHECK(!text->NextRow() && firstName == "first" && firstName.data()[5] == '\0');

    Field* const firstRow = binary->Fetch();
    auto const digits = GetValue<std::string_view>(firstRow[1]);
    CHECK(binary->NextRow() && GetValue<std::string_view>((*binary)[1]) == "2");
    CHECK(GetValue<std::string>(firstRow[0]) == "first" && digits == "1");
}

TEST(field_metadata_describes_the_columns) {
    RunAdminQuery("CREATE TABLE characters (guid INT UNSIGNED, name VARCHAR(12))");
    RunAdminQuery("INSERT INTO characters VALUES (7, 'Jaina')");
    OpenPool();
    QueryResult const result = CharacterDatabase.Query("SELECT name, guid id FROM characters c");
    QueryResultFieldMetadata const& id = result->GetFieldMetadata(1);
    CHECK(id.TableName == "characters"s && id.TableAlias == "c"s && id.Index == 1);
    CHECK(id.Name == "guid"s && id.Alias == "id"s && result->GetFieldName(1) == "id");
    CHECK(&result->GetFieldMetadata("id") == &id && GetValue<uint32>((*result)["id"]) == 7);
    CHECK((*result)[0].GetType() == DatabaseFieldTypes::Binary);
#ifdef HOST_azerothcore
    CHECK(id.Type == DatabaseFieldTypes::Int32 && id.TypeName == "LONG");
#else
    CHECK(id.Type == DatabaseFieldTypes::UInt32 && id.TypeName == "UNSIGNED LONG"s);
#endif
}

TEST(unset_parameter_is_zero_and_a_later_setter_overrides) {
    OpenPool({"SELECT ?, ?"});
    Statement* const statement = BindStatement(0);
    SetParameter(statement, 1, "dropped"s);
    SetParameter(statement, 1, 5);
    PreparedQueryResult const result = CharacterDatabase.Query(statement);
    CHECK(!(*result)[0].IsNull() && GetValue<int32>((*result)[0]) == 0 &&
          GetValue<int32>((*result)[1]) == 5);
}

#ifdef HOST_azerothcore
TEST(azerothcore_specific_api) {
    RunAdminQuery("CREATE TABLE t (a BIGINT, b BIGINT, c BIGINT, d BINARY(2), e TEXT, f INT)");
    OpenPool({"INSERT INTO t VALUES (?,?,?,?,?,?)"});
    enum class Team : int8 { Neutral = -1 };
    Seconds const largeDuration(0x1'0000'0005);
    std::array<uint8, 2> const salt = {1, 2};
    Statement* const insert = BindStatement(0);
    insert->SetArguments(Team::Neutral, largeDuration, 0, salt, "yes", 9);
    insert->SetData(2, largeDuration, false);
    insert->SetData(5);
    CharacterDatabase.DirectExecute(insert);

    QueryResult const result = CharacterDatabase.Query("SELECT * FROM t WHERE a = {}", -1);
    Field const* const row = result->Fetch();
    CHECK(row[1].Get<Seconds>() == Seconds(5) && row[2].Get<Seconds>(false) == largeDuration);
    CHECK(row[3].Get<Binary, 2>() == salt && row[4].Get<bool>() && row[5].IsNull());

    CharacterDatabase.DirectExecute("INSERT INTO t (a, e) VALUES (1, '{}')");
    CharacterDatabase.DirectExecute("INSERT INTO t (a, e) VALUES ({}, '{}')", 2, "direct");
    CharacterDatabase.Execute("INSERT INTO t (a, e) VALUES ({}, '{}')", 3, "queued");
    auto const transaction = CharacterDatabase.BeginTransaction();
    transaction->Append("INSERT INTO t (a, e) VALUES ({}, '{}')", 4, "appended");
    WaitForCallback(CharacterDatabase.AsyncCommitTransaction(transaction));

    std::string actual;
    QueryResult const rows = CharacterDatabase.Query("SELECT a, e FROM t WHERE a > 0 ORDER BY a");
    for (ResultSet& currentRow : *rows) {
        auto const [number, text] = currentRow.FetchTuple<uint8, std::string>();
        actual += std::to_string(number) + text;
    }
    CHECK(actual == "1{}2direct3queued4appended");
}
#else
TEST(trinitycore_specific_api) {
    RunAdminQuery("CREATE TABLE t (a DATETIME(6), b BINARY(2), c TEXT, d TEXT, e DATE)");
    OpenPool({"INSERT INTO t VALUES (?, ?, ?, '', '2004-11-23')"});
    SystemTimePoint const timePoint(Seconds(1'226'534'400 + 3'723) +
                                    std::chrono::microseconds(4'500));
    std::array<uint8, 2> const salt = {1, 2};
    Statement* const insert = BindStatement(0);
    insert->setDate(0, timePoint);
    insert->setBinary(1, salt);
    insert->setNull(2);
    CharacterDatabase.DirectExecute(insert);
    CHECK(RunAdminQuery("SELECT a FROM t") == "2008-11-13 01:02:03.004500");

    ForEachProtocol("SELECT * FROM t", [&](Field* row, bool) {
        CHECK(row[0].GetDate() == timePoint && row[2].GetDate() == SystemTimePoint::min());
        CHECK(row[4].GetDate() == SystemTimePoint(Seconds(1'101'168'000)));
        CHECK(row[1].GetBinary<2>() == salt && row[1].GetBinaryView().size() == 2);
        CHECK(row[2].GetCString() == nullptr && row[3].GetCString() == ""s);
        CHECK(!row[2].GetUInt32OrNull() && !row[2].GetBinaryOrNull<2>());
        CHECK(row[3].GetStringOrNull() == "" && row[1].GetBinaryOrNull<2>() == salt);
        CHECK(row[1].GetBinaryOrNull() == Bytes{1, 2});
    });

    CharacterDatabase.Execute(static_cast<char const*>(nullptr));
    CharacterDatabase.DirectPExecute("UPDATE t SET d = '{}'", "direct");
    CharacterDatabase.PExecute("UPDATE t SET d = CONCAT(d, ' {}')", "queued");
    auto const transaction = CharacterDatabase.BeginTransaction();
    transaction->PAppend("UPDATE t SET d = CONCAT(d, ' {}')", "appended");
    WaitForCallback(CharacterDatabase.AsyncCommitTransaction(transaction));
    CHECK((*CharacterDatabase.PQuery("SELECT {} FROM t", "d"))[0].GetString() ==
          "direct queued appended");
    CHECK(!LogContains("ERROR"));
}
#endif
