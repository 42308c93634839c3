-- Changes a pool's password. Lua cannot run on a pool thread, so a password provider is called when
-- the pool opens, and then in poll() after each denied login that the library logs.

local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")

local password = {}

local IS_DENIAL_ERRNO = { [1045] = true, [1698] = true, [1862] = true }

---@param handle any
---@param text string
function password.set(handle, text)
    errors.expect(text, "string", "the password")
    if text:find("\0", 1, true) then
        errors.raise("the password contains a NUL character")
    end
    errors.check(backend.set_password(handle, text))
end

---@param event string
---@param errno integer
---@return boolean
function password.is_denial_entry(event, errno)
    return event == "notice" and IS_DENIAL_ERRNO[errno] == true
end

---@param dispatcher asyncpool.Dispatcher
function password.refresh(dispatcher)
    password.set(dispatcher.handle, dispatcher.password_provider())
end

return password
