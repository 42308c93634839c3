-- Finalizers that behave the same on every Lua version.

local errors = require("asyncpool.errors")
local shared = require("asyncpool.shared")

local lifetime = {}

---Returns a token that runs `finalize` when it is collected.
---@param finalize fun()
---@return any
function lifetime.on_collect(finalize)
    if not newproxy then
        return setmetatable({}, { __gc = finalize })
    end
    -- Lua 5.1 and LuaJIT finalize userdata only.
    local token = newproxy(true)
    getmetatable(token).__gc = finalize
    return token
end

-- A closing state runs its finalizers newest first, so this one runs after those of all pools and
-- of their users, and before the library is unloaded.
local state = shared("at_close", function()
    local pending = {}
    local token = lifetime.on_collect(function()
        for action in pairs(pending) do
            action()
        end
    end)
    return { pending = pending, token = token }
end)

---The set of functions to call when the Lua state closes.
---@type table<fun(), true>
lifetime.at_close = state.pending

---The base of an object that owns one handle of the library.
---@class asyncpool.Owner
---@field handle any
---@field package finalizer any
---@field close fun(self) Frees the handle without waiting for garbage collection. Idempotent.

---Creates a class of owners whose handles are freed with `free`.
---@param name string
---@param free fun(handle: any)
---@return table
function lifetime.create_class(name, free)
    local class = { __name = name }
    class.__index = class
    function class:close()
        errors.expect_self(self, class)
        local handle = self.handle
        self.handle = nil
        if handle then
            free(handle)
        end
    end
    class.__close = class.close
    return class
end

---@generic T: asyncpool.Owner
---@param class T
---@param handle any
---@return T
function lifetime.create_owner(class, handle)
    local owner = setmetatable({ handle = handle }, class)
    owner.finalizer = lifetime.on_collect(function()
        owner:close()
    end)
    return owner
end

---Returns the owner's handle, or raises an error if it is closed.
---@param owner asyncpool.Owner
---@param class table
---@return any
function lifetime.get_handle(owner, class)
    errors.expect_self(owner, class)
    return owner.handle or errors.raise("the %s is closed", class.__name)
end

return lifetime
