-- Values round-trip exactly, on both protocols.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local null = asyncpool.null
local T = support.suite()

local function create_table(self, columns)
    self:run_sql("DROP TABLE IF EXISTS cells")
    self:run_sql("CREATE TABLE cells (n INT AUTO_INCREMENT PRIMARY KEY, " .. columns .. ")")
end

local function assert_stored(self, columns, expected)
    for _, binary in ipairs({ false, true }) do
        local rows = self:run_sql("SELECT " .. columns .. " FROM cells ORDER BY n", nil, { binary = binary })
        lu.assertEquals(rows, expected)
    end
end

-- The value of an integer in a row: a number if this Lua version can represent it.
local function to_expected_value(digits)
    local number = tonumber(digits)
    local is_exact = math.type and math.type(number) == "integer" or math.abs(number) < 2 ^ 53
    return is_exact and number or digits
end

local SIGNED = {
    "9007199254740991",
    "9007199254740992",
    "9007199254740993",
    "-9007199254740991",
    "-9007199254740993",
    "9223372036854775807",
    "-9223372036854775808",
}
local UNSIGNED =
    { "0", "9007199254740993", "9223372036854775807", "9223372036854775808", "18446744073709551615" }

function T:test_64_bit_integers_are_never_rounded()
    for column_type, numbers in pairs({ BIGINT = SIGNED, ["BIGINT UNSIGNED"] = UNSIGNED }) do
        create_table(self, "a " .. column_type)
        local expected = {}
        for index, digits in ipairs(numbers) do
            self:run_sql("INSERT INTO cells (a) VALUES (? + 0)", { asyncpool.integer(digits) })
            expected[index] = { a = to_expected_value(digits), digits = digits }
        end
        assert_stored(self, "a, CAST(a AS CHAR) AS digits", expected)
        for index, row in ipairs(expected) do
            lu.assertEquals(self:run_sql("SELECT n FROM cells WHERE a = ?", { row.a }), { { n = index } })
        end
    end
end

function T:test_an_insert_id_above_2_to_the_53_is_exact()
    for _, digits in ipairs({ "9007199254740993", "18446744073709551001" }) do
        self:run_sql("DROP TABLE IF EXISTS ids")
        self:run_sql(
            "CREATE TABLE ids (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = " .. digits
        )
        lu.assertEquals(
            support.run_queued(self.pool, "query", "INSERT INTO ids VALUES ()").insert_id,
            to_expected_value(digits)
        )
    end
end

function T:test_native_64_bit_integers_are_exact()
    local source = (asyncpool.backend == "ffi" and "return { 9007199254740993LL, -1LL, -1ULL }")
        or (math.type and "return { 9007199254740993, -1, ... }")
        or "return { require('asyncpool').integer('9007199254740993'), -1, ... }"
    local params = assert((loadstring or load)(source))(asyncpool.integer("18446744073709551615"))
    local row = self:run_sql("SELECT CONCAT(?, ' ', ?, ' ', ?) AS digits", params)[1]
    lu.assertEquals(row.digits, "9007199254740993 -1 18446744073709551615")
end

function T:test_doubles_are_exact()
    create_table(self, "a DOUBLE")
    local expected = {}
    for index, number in ipairs({
        0.1,
        1 / 3,
        -2.5,
        3,
        2 ^ 53 + 2,
        2 ^ 63,
        -2 ^ 63,
        1.7976931348623157e308,
        5e-324,
    }) do
        self:run_sql("INSERT INTO cells (a) VALUES (?)", { number })
        expected[index] = { a = number }
    end
    assert_stored(self, "a", expected)
end

function T:test_each_parameter_has_the_stated_sql_type()
    local params =
        { 3.0, 3.5, -1 / math.huge, asyncpool.double(3), true, false, asyncpool.decimal("1.10"), "7" }
    local rows =
        self:run_sql("SELECT ? AS a, ? AS b, ? AS c, ? AS d, ? AS e, ? AS f, ? + 0 AS g, ? AS h", params)
    local types = {}
    for index, column in ipairs(rows.columns) do
        types[index] = column.type
    end
    lu.assertEquals(types, { "int", "double", "double", "double", "int", "int", "decimal", "text" })
    lu.assertEquals({ rows[1].e, rows[1].f, rows[1].h }, { 1, 0, "7" })
    lu.assertEquals(self:run_sql("SELECT ATAN2(?, -1) AS angle", { params[3] })[1].angle, -math.pi)
    if math.type then
        lu.assertEquals({ math.type(rows[1].a), math.type(rows[1].d) }, { "integer", "float" })
    end
end

function T:test_decimals_bits_and_zero_dates_round_trip()
    create_table(
        self,
        "a DECIMAL(30,10), b BIT(12), c TINYINT(1), d DATE, e DATE, f TIME, g DATETIME(3), h FLOAT"
    )
    local connection = assert(self.pool:checkout())
    assert(connection:query("SET sql_mode = ''"))
    assert(connection:query("INSERT INTO cells VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?)", {
        asyncpool.decimal("12345678901234567890.0123456789"),
        0xA05,
        2,
        "0000-00-00",
        "2020-05-00",
        "-838:59:59",
        "2024-02-29 23:59:59.120",
        0.5,
    }))
    connection:close()
    assert_stored(self, "a, b, c, d, e, f, g, h", {
        {
            a = "12345678901234567890.0123456789",
            b = 0xA05,
            c = 2,
            d = "0000-00-00",
            e = "2020-05-00",
            f = "-838:59:59",
            g = "2024-02-29 23:59:59.120",
            h = 0.5,
        },
    })
end

function T:test_null_is_distinct_from_empty_values()
    create_table(self, "a VARCHAR(9), b INT, c BLOB")
    self:run_sql(
        "INSERT INTO cells (a, b, c) VALUES (?, ?, ?), (?, ?, ?)",
        { null, null, null, "", 0, asyncpool.blob("") }
    )
    for _, binary in ipairs({ false, true }) do
        local rows = self:run_sql(
            "SELECT a, b, c, a IS NULL AS missing FROM cells ORDER BY n",
            nil,
            { binary = binary }
        )
        lu.assertTrue(rows[1].a == null and rows[1].b == null and rows[1].c == null and rows[1].missing == 1)
        lu.assertEquals(rows[2], { a = "", b = 0, c = "", missing = 0 })
    end
    support.assert_raises("cannot be changed", function()
        null.x = 1
    end)
end

function T:test_json_encoders_write_null_or_fail()
    local row = self:run_sql("SELECT NULL AS guild")[1]
    lu.assertEquals(require("dkjson").encode(row), '{"guild":null}')
    support.assert_raises("Cannot serialise userdata", require("cjson").encode, row)
end

local function to_hex(bytes)
    return (bytes:gsub(".", function(byte)
        return ("%02X"):format(byte:byte())
    end))
end

function T:test_arbitrary_bytes_round_trip_as_a_string_or_a_blob()
    local all = {}
    for byte = 0, 255 do
        all[#all + 1] = string.char(byte)
    end
    create_table(self, "a VARBINARY(300), b BLOB")
    local expected = {}
    for index, bytes in ipairs({
        table.concat(all),
        "\255\254",
        "\195",
        "a\0b",
        "'\\",
        "\237\160\128",
        "\195\169",
    }) do
        assert(support.run_queued(self.pool, "query", "INSERT INTO cells (a, b) VALUES (?, ?)", {
            bytes,
            asyncpool.blob(bytes),
        }))
        expected[index] = { a = bytes, b = bytes, hex = to_hex(bytes) }
        local found =
            self:run_sql("SELECT n, HEX(?) AS hex FROM cells WHERE a = ? AND b = ?", { bytes, bytes, bytes })
        lu.assertEquals(found, { { n = index, hex = to_hex(bytes) } })
        lu.assertEquals(self:run_sql("SELECT ? AS echo", { bytes })[1].echo, bytes)
    end
    assert_stored(self, "a, b, HEX(a) AS hex", expected)
end

function T:test_strings_use_the_character_set_and_collation_of_the_column()
    create_table(self, "a VARCHAR(40) CHARACTER SET utf8mb4, b VARCHAR(9) CHARACTER SET latin1")
    local text = "\240\159\152\128'\\\0\"; DROP TABLE cells; -- ?"
    self:run_sql("INSERT INTO cells (a, b) VALUES (?, ?)", { text, "\195\169" })
    self:run_sql("INSERT INTO cells (a, b) VALUES ('" .. self.pool:escape(text) .. "', '\195\169')")
    local row = { a = text, b = "\195\169", stored_b = "E9" }
    assert_stored(self, "a, b, HEX(b) AS stored_b", { row, row })
    lu.assertEquals(#self:run_sql("SELECT n FROM cells WHERE b = ?", { "\195\137" }), 2)
end

function T:test_a_text_column_rejects_invalid_utf8()
    create_table(self, "a VARCHAR(40) CHARACTER SET utf8mb4")
    local _, _, failure = self.pool.blocking:query("INSERT INTO cells (a) VALUES (?)", { "ok\255" })
    lu.assertEquals(failure.status, "sql")
end

function T:test_a_large_string_round_trips()
    local bytes = ("0123456789\0\255"):rep(200000)
    create_table(self, "a LONGBLOB")
    self:run_sql("INSERT INTO cells (a) VALUES (?)", { bytes })
    lu.assertTrue(self:run_sql("SELECT a FROM cells")[1].a == bytes)
end

return T
