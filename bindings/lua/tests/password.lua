-- Passwords that change while a pool is open.

local asyncpool = require("asyncpool")
local lu = require("luaunit")
local support = require("tests.support")

local T = support.suite()

local function create_account(self)
    self:run_sql("DROP USER IF EXISTS rotated")
    self:run_sql("CREATE USER rotated IDENTIFIED BY 'first'")
end

local function open_pool(self, password)
    return self:open({ user = "rotated", password = password, database = "", marker = false })
end

local function change_password_and_disconnect(self, pool)
    local session_id = support.run_queued(pool, "scalar", "SELECT CONNECTION_ID()")
    self:run_sql("ALTER USER rotated IDENTIFIED BY 'second'")
    self:run_sql(("KILL %d"):format(session_id))
end

function T:test_set_password_applies_to_later_logins()
    create_account(self)
    local pool = open_pool(self, "first")
    change_password_and_disconnect(self, pool)
    support.assert_raises("NUL character", pool.set_password, pool, "a\0b")
    pool:set_password("second")
    lu.assertEquals(support.run_queued(pool, "scalar", "SELECT 7"), 7)
end

function T:test_a_provider_is_called_again_after_a_denied_login()
    create_account(self)
    local passwords = { "first", "second" }
    local pool = open_pool(self, function()
        return table.remove(passwords, 1)
    end)
    change_password_and_disconnect(self, pool)
    lu.assertEquals(support.run_queued(pool, "scalar", "SELECT 7"), 7)
    support.assert_raises("the password must be", asyncpool.open, { password = function() end })
end

return T
