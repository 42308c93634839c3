/* Every SQL type is read exactly, and identically on the text and the binary protocol. */
#include <float.h>

#include "support/harness.h"

static const uint32_t PROTOCOLS[] = {0, ASYNCPOOL_JOB_BINARY};

typedef struct sample {
    const char *column, *literal;
    asyncpool_type kind;
    const char *text;
    size_t length;
} sample;

#define STORED(column, literal, kind, text)                                                        \
    { column, literal, ASYNCPOOL_TYPE_##kind, text, sizeof text - 1 }
#define PLAIN(column, kind, text) STORED(column, "'" text "'", kind, text)

static const sample SAMPLES[] = {
    PLAIN("TINYINT", INT, "-128"),
    PLAIN("TINYINT(1)", INT, "2"),
    PLAIN("TINYINT UNSIGNED", UINT, "255"),
    PLAIN("SMALLINT", INT, "-32768"),
    PLAIN("SMALLINT UNSIGNED", UINT, "65535"),
    PLAIN("MEDIUMINT", INT, "-8388608"),
    PLAIN("MEDIUMINT UNSIGNED", UINT, "16777215"),
    PLAIN("INT", INT, "-2147483648"),
    PLAIN("INT UNSIGNED", UINT, "4294967295"),
    PLAIN("INT(5) ZEROFILL", UINT, "00042"),
    PLAIN("BIGINT", INT, "-9223372036854775808"),
    PLAIN("BIGINT", INT, "9007199254740993"),
    PLAIN("BIGINT UNSIGNED", UINT, "18446744073709551615"),
    PLAIN("DECIMAL(30,10)", DECIMAL, "12345678901234567890.0123456789"),
    PLAIN("DECIMAL(65,30)", DECIMAL, "-0.000000000000000000000000000001"),
    PLAIN("DECIMAL(5,2)", DECIMAL, "1.50"),
    PLAIN("FLOAT", FLOAT, "0.1"),
    PLAIN("FLOAT", FLOAT, "-1234.5"),
    PLAIN("FLOAT(7,2)", FLOAT, "1.50"),
    PLAIN("DOUBLE", DOUBLE, "0"),
    PLAIN("DOUBLE", DOUBLE, "100"),
    PLAIN("DOUBLE", DOUBLE, "0.30000000000000004"),
    PLAIN("DOUBLE", DOUBLE, "0.0000001"),
    PLAIN("DOUBLE", DOUBLE, "1e15"),
    PLAIN("DOUBLE", DOUBLE, "1.7976931348623157e308"),
    PLAIN("DOUBLE", DOUBLE, "-2.2250738585072014e-308"),
    PLAIN("DOUBLE(10,3)", DOUBLE, "2.500"),
    STORED("BIT(1)", "0", UINT, "\0"),
    STORED("BIT(12)", "0xA05", UINT, "\x0A\x05"),
    STORED("BIT(64)", "0xFFFFFFFFFFFFFFFE", UINT, "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFE"),
    PLAIN("YEAR", UINT, "2155"),
    STORED("YEAR", "0", UINT, "0000"),
    PLAIN("DATE", DATE, "9999-12-31"),
    PLAIN("DATE", DATE, "0000-00-00"),
    PLAIN("DATE", DATE, "2020-05-00"),
    PLAIN("DATETIME", DATETIME, "0000-00-00 00:00:00"),
    PLAIN("DATETIME", DATETIME, "2020-05-17 00:00:00"),
    PLAIN("DATETIME(3)", DATETIME, "2020-05-17 01:02:03.000"),
    PLAIN("DATETIME(6)", DATETIME, "1000-01-01 23:59:59.000001"),
    PLAIN("TIMESTAMP(2) NULL", DATETIME, "2037-01-19 03:14:07.50"),
    PLAIN("TIME", TIME, "00:00:00"),
    PLAIN("TIME", TIME, "-838:59:59"),
    PLAIN("TIME(6)", TIME, "-00:00:00.000001"),
    PLAIN("TIME(1)", TIME, "100:00:00.5"),
    PLAIN("CHAR(4)", TEXT, ""),
    PLAIN("VARCHAR(20)", TEXT, "\xF0\x9F\x98\x80 \xC3\xA9 \xE4\xB8\x96 "),
    PLAIN("VARCHAR(9) COLLATE utf8mb4_bin", TEXT, "NULL"),
    STORED("VARCHAR(9) CHARACTER SET latin1", "0xE9", TEXT, "\xC3\xA9"),
    STORED("TEXT", "0x27005C22", TEXT, "'\0\\\""),
    PLAIN("ENUM('red','green')", TEXT, "green"),
    PLAIN("SET('a','b','c')", TEXT, "a,c"),
    PLAIN("JSON", TEXT, "{\"a\": [1, \"\xF0\x9F\x98\x80\"]}"),
    STORED("BINARY(3)", "'a'", BLOB, "a\0\0"),
    PLAIN("VARBINARY(3)", BLOB, ""),
    STORED("BLOB", "0xFB00FFFE", BLOB, "\xFB\0\xFF\xFE"),
    STORED("POINT", "POINT(0, 2)", BLOB,
           "\0\0\0\0\1\1\0\0\0"
           "\0\0\0\0\0\0\0\0"
           "\0\0\0\0\0\0\0\x40"),
};

/* Creates a table with one column per sample, one row of the samples and one row of NULLs. */
static asyncpool *open_with_samples(void) {
    char create[4096] = "CREATE TABLE t (", insert[4096] = "INSERT INTO t VALUES (";
    for (size_t i = 0; i < COUNT(SAMPLES); i++) {
        const char *end = i + 1 < COUNT(SAMPLES) ? ", " : ")";
        strcat(create, format("c%zu %s%s", i, SAMPLES[i].column, end));
        strcat(insert, format("%s%s", SAMPLES[i].literal, end));
    }
    asyncpool *pool = open_pool("init_sql=SET%20sql_mode=''");
    execute(pool, create);
    execute(pool, insert);
    execute(pool, "INSERT INTO t VALUES ()");
    return pool;
}

static void check_samples(asyncpool_result *result, uint32_t protocol) {
    int mismatch_count = 0;
    CHECK(result_next_row(result));
    for (size_t i = 0; i < COUNT(SAMPLES); i++) {
        const sample *sample = &SAMPLES[i];
        asyncpool_column column;
        size_t length;
        CHECK_OK(result_column(result, i, &column));
        const char *text = result_text(result, i, &length);
        CHECK(text && !result_is_null(result, i));
        if (column.kind == sample->kind && length == sample->length &&
            memcmp(text, sample->text, length + 1) == 0)
            continue;
        mismatch_count++;
        fprintf(stderr, "%s %s was read as \"%s\" of kind %d on the %s protocol\n", sample->column,
                sample->literal, text, column.kind, protocol ? "binary" : "text");
    }
    CHECK_INT(mismatch_count, 0);
}

static void every_type_reads_exactly(void) {
    asyncpool *pool = open_with_samples();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_result *result = select_rows(pool, PROTOCOLS[p], "SELECT * FROM t");
        check_samples(result, PROTOCOLS[p]);
        CHECK(result_next_row(result));
        for (size_t i = 0; i < COUNT(SAMPLES); i++)
            CHECK(result_is_null(result, i) && result_text(result, i, NULL) == NULL);
        CHECK(!result_next_row(result));
        result_free(result);
    }
    close_pool(pool);
}

static void every_fetched_cell_can_be_written_back(void) {
    char insert[1024] = "INSERT INTO t VALUES (?";
    for (size_t i = 1; i < COUNT(SAMPLES); i++) strcat(insert, ", ?");
    strcat(insert, ")");

    asyncpool *pool = open_with_samples();
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        asyncpool_value cells[COUNT(SAMPLES)];
        asyncpool_result *original = select_rows(pool, PROTOCOLS[p], "SELECT * FROM t");
        CHECK_INT(result_fetch(original, cells, COUNT(cells)), 1);
        execute(pool, "DELETE FROM t");
        asyncpool_result *written = await_query(pool, insert, cells, COUNT(cells));
        CHECK_RESULT(written, ASYNCPOOL_OK);
        asyncpool_result *copy = select_rows(pool, 0, "SELECT * FROM t");
        check_samples(copy, 0);
        result_free(original);
        result_free(written);
        result_free(copy);
    }
    close_pool(pool);
}

static void number_getters_return_the_value_or_an_error(void) {
    enum { OK = ASYNCPOOL_OK, RANGE = ASYNCPOOL_ERR_RANGE, IS_NULL = ASYNCPOOL_ERR_NULL };
    static const struct {
        const char *sql;
        int signed_status;
        int64_t as_signed;
        int unsigned_status;
        uint64_t as_unsigned;
        int double_status;
        double as_double;
    } cases[] = {
        {"-1", OK, -1, RANGE, 0, OK, -1},
        {"-9223372036854775808", OK, INT64_MIN, RANGE, 0, OK, -0x1p63},
        {"9007199254740993", OK, 9007199254740993, OK, 9007199254740993, OK, 0x1p53},
        {"18446744073709551615", RANGE, 0, OK, UINT64_MAX, OK, 0x1p64},
        {"18446744073709551616", RANGE, 0, RANGE, 0, OK, 0x1p64},
        {"CAST(12 AS DECIMAL(5,2))", OK, 12, OK, 12, OK, 12},
        {"12.5", RANGE, 0, RANGE, 0, OK, 12.5},
        {"12345678901234567.01", RANGE, 0, RANGE, 0, OK, 12345678901234567.01},
        {"3e0", OK, 3, OK, 3, OK, 3},
        {"1e18", OK, 1000000000000000000, OK, 1000000000000000000, OK, 1e18},
        {"1.7976931348623157e308", RANGE, 0, RANGE, 0, OK, DBL_MAX},
        {"bits", OK, 0xA05, OK, 0xA05, OK, 0xA05},
        {"'42'", OK, 42, OK, 42, OK, 42},
        {"'42 gold'", RANGE, 0, RANGE, 0, RANGE, 0},
        {"'nan'", RANGE, 0, RANGE, 0, RANGE, 0},
        {"''", RANGE, 0, RANGE, 0, RANGE, 0},
        {"DATE '2020-05-17'", RANGE, 0, RANGE, 0, RANGE, 0},
        {"NULL", IS_NULL, 0, IS_NULL, 0, IS_NULL, 0},
    };
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (bits BIT(12))");
    execute(pool, "INSERT INTO t VALUES (0xA05)");
    for (size_t p = 0; p < COUNT(PROTOCOLS); p++) {
        for (size_t i = 0; i < COUNT(cases); i++) {
            asyncpool_result *result =
                select_rows(pool, PROTOCOLS[p], format("SELECT %s FROM t", cases[i].sql));
            int64_t as_signed = 99;
            uint64_t as_unsigned = 99;
            double as_double = 99;
            CHECK(result_next_row(result));
            if (result_int(result, 0, &as_signed) != cases[i].signed_status ||
                result_uint(result, 0, &as_unsigned) != cases[i].unsigned_status ||
                result_double(result, 0, &as_double) != cases[i].double_status ||
                as_signed != cases[i].as_signed || as_unsigned != cases[i].as_unsigned ||
                as_double != cases[i].as_double)
                fprintf(stderr, "%s reads as %" PRId64 ", %" PRIu64 " and %g on protocol %zu\n",
                        cases[i].sql, as_signed, as_unsigned, as_double, p);
            result_free(result);
        }
    }
    close_pool(pool);
}

/* On the text protocol the server rounds a FLOAT to six digits. */
static void floats_keep_every_bit_on_the_binary_protocol(void) {
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (f FLOAT, d DOUBLE)");
    asyncpool_value params[] = {ASYNCPOOL_FLOAT(-8913.2344f), ASYNCPOOL_DOUBLE(DBL_TRUE_MIN)};
    CHECK_OK(pool_async_query(pool, "INSERT INTO t VALUES (?, ?)", params, 2, NULL, NULL));
    asyncpool_result *result = select_rows(pool, ASYNCPOOL_JOB_BINARY, "SELECT * FROM t");
    double value;
    CHECK(result_next_row(result));
    CHECK_OK(result_double(result, 0, &value));
    CHECK((float)value == -8913.2344f);
    CHECK(strtof(result_text(result, 0, NULL), NULL) == -8913.2344f);
    CHECK_OK(result_double(result, 1, &value));
    CHECK(value == DBL_TRUE_MIN);
    result_free(result);
    close_pool(pool);
}

static void null_and_empty_parameters_are_distinct(void) {
    asyncpool *pool = open_pool("");
    asyncpool_value params[] = {ASYNCPOOL_NULL, ASYNCPOOL_TEXT(NULL), ASYNCPOOL_TEXT(""),
                                ASYNCPOOL_BLOB(NULL, 0), ASYNCPOOL_TEXT_N("abc", 0)};
    asyncpool_result *result = await_query(pool, "SELECT ?, ?, ?, ?, ?", params, COUNT(params));
    CHECK_RESULT(result, ASYNCPOOL_OK);
    CHECK(result_next_row(result));
    CHECK(result_is_null(result, 0) && result_is_null(result, 1));
    for (size_t i = 2; i < COUNT(params); i++) CHECK_TEXT(result_text(result, i, NULL), "");
    result_free(result);
    close_pool(pool);
}

static void insert_id_keeps_all_64_bits(void) {
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (id SERIAL) AUTO_INCREMENT = 18446744073709551000");
    asyncpool_result *result = select_rows(pool, 0, "INSERT INTO t VALUES ()");
    CHECK(result_insert_id(result) == UINT64_C(18446744073709551000));
    result_free(result);
    close_pool(pool);
}

/* As the first cell of a text row, its length prefix starts with 0xFE, like an EOF packet. */
static void value_over_16_mib_round_trips(void) {
    enum { SIZE = (17 << 20) + 3 };
    unsigned char *blob = malloc(SIZE);
    for (size_t i = 0; i < SIZE; i++) blob[i] = (unsigned char)(i % 251);
    asyncpool *pool = open_pool("");
    asyncpool_value params[] = {ASYNCPOOL_BLOB(blob, SIZE)};
    asyncpool_result *binary = await_query(pool, "SELECT CAST(? AS BINARY), 'end'", params, 1);

    char period[2 * 251 + 1];
    for (size_t i = 0; i < 251; i++) sprintf(period + 2 * i, "%02X", blob[i]);
    asyncpool_result *text = select_rows(
        pool, 0, format("SELECT LEFT(REPEAT(0x%s, %d), %d), 'end'", period, SIZE / 251 + 1, SIZE));

    asyncpool_result *results[] = {binary, text};
    for (size_t i = 0; i < COUNT(results); i++) {
        size_t length;
        CHECK_RESULT(results[i], ASYNCPOOL_OK);
        CHECK(result_next_row(results[i]));
        const char *cell = result_text(results[i], 0, &length);
        CHECK_INT(length, SIZE);
        CHECK(memcmp(cell, blob, SIZE) == 0);
        CHECK_TEXT(result_text(results[i], 1, NULL), "end");
        result_free(results[i]);
    }
    free(blob);
    close_pool(pool);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(every_type_reads_exactly),
        FOR_EACH_MODE(every_fetched_cell_can_be_written_back),
        FOR_EACH_MODE(number_getters_return_the_value_or_an_error),
        FOR_EACH_MODE(floats_keep_every_bit_on_the_binary_protocol),
        FOR_EACH_MODE(null_and_empty_parameters_are_distinct),
        FOR_EACH_MODE(insert_id_keeps_all_64_bits),
        FOR_EACH_MODE(value_over_16_mib_round_trips),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
