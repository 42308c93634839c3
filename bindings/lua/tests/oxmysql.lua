-- A resource in the style of a role-play server, written for oxmysql and not changed.

local lu = require("luaunit")
local oxmysql = require("asyncpool.oxmysql")
local support = require("tests.support")

local T = support.suite()

local function run_resource(MySQL)
    MySQL.query.await("DROP TABLE IF EXISTS users")
    MySQL.query.await([[CREATE TABLE users (
        id INT AUTO_INCREMENT PRIMARY KEY, identifier VARCHAR(60) UNIQUE, `group` VARCHAR(20),
        bank INT NOT NULL DEFAULT 0, is_banned TINYINT(1) NOT NULL DEFAULT 0, last_seen DATETIME)]])

    local insert = "INSERT INTO users (identifier, `group`) VALUES (?, ?)"
    lu.assertEquals(MySQL.insert.await(insert, { "license:a", nil }), 1)
    lu.assertEquals(MySQL.prepare.await(insert, { { "license:b", "admin" }, { "license:c" } }), { 2, 3 })
    lu.assertEquals(
        MySQL.query.await("INSERT INTO users (identifier, bank) VALUES ?", { { { "d", 5 } } }).insertId,
        4
    )

    local user =
        MySQL.single.await("SELECT `group`, is_banned FROM users WHERE identifier = ?", { "license:a" })
    lu.assertEquals(user, { is_banned = false })
    lu.assertNil(MySQL.scalar.await("SELECT bank FROM users WHERE id = ?", { 9 }))
    lu.assertEquals(MySQL.prepare.await("SELECT `group` FROM users WHERE id = ?", { 2 }), "admin")
    lu.assertEquals(#MySQL.query.await("SELECT * FROM users WHERE id IN (?)", { { 1, 3, 9 } }), 2)
    lu.assertEquals(MySQL.update.await("UPDATE users SET bank = 0 WHERE id = ?", { 1 }), 1)

    local save = "UPDATE users SET `group` = @group, last_seen = @seen, bank = 100 WHERE id = @id"
    lu.assertEquals(MySQL.Sync.execute(save, { ["@id"] = 2, ["@seen"] = "2027-01-08 12:00:00" }), 1)
    lu.assertEquals(
        MySQL.Sync.fetchAll("SELECT `group`, last_seen FROM users WHERE id = :id", { id = 2 }),
        { { last_seen = os.time({ year = 2027, month = 1, day = 8, hour = 12 }) * 1000 } }
    )

    local add = "UPDATE users SET bank = bank + ? WHERE id = ?"
    lu.assertTrue(MySQL.transaction.await({ { query = add, values = { -10, 2 } }, { add, { 10, 1 } } }))
    lu.assertTrue(MySQL.transaction.await({
        "UPDATE users SET bank = bank - @amount WHERE id = @source",
        "UPDATE users SET bank = bank + @amount WHERE id = @target",
    }, { amount = 5, source = 2, target = 1 }))
    lu.assertFalse(MySQL.transaction.await({ { add, { 1, 1 } }, { insert, { "license:a" } } }))
    for _, case in ipairs({ { 80, true }, { 80, false } }) do
        local is_committed = MySQL.startTransaction(function(query)
            query(add, { case[1], 1 })
            return query(add .. " AND bank >= ?", { -case[1], 2, case[1] }).affectedRows == 1
        end)
        lu.assertEquals(is_committed, case[2])
    end

    local balances = {}
    MySQL.update(add, { 1, 1 })
    MySQL.query("SELECT * FROM missing_table", error)
    for id = 1, 2 do
        MySQL.Async.fetchScalar("SELECT bank FROM users WHERE id = @id", { id = id }, function(bank)
            balances[id] = bank
        end)
    end
    MySQL.scalar.await("SELECT 1")
    lu.assertEquals(balances, { 96, 5 })
    MySQL.query.await("SELECT * FROM other_missing_table")
end

function T:test_a_resource_runs_unchanged()
    local MySQL = assert(oxmysql.open(support.url))
    self.pools[#self.pools + 1] = MySQL.pool
    MySQL.pool:on_log(function(entry)
        self.log[#self.log + 1] = entry
    end)
    MySQL.ready(function()
        run_resource(MySQL)
    end)
    local entries
    support.poll_until(MySQL.pool, function()
        entries = self:take_log("callback_error")
        return entries[1]
    end)
    lu.assertStrContains(entries[1].message, "other_missing_table")
    lu.assertEquals(#self:take_log("job_failed"), 2)
end

return T
