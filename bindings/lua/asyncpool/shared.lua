-- Singletons of a Lua state. They are stored in the registry, so that they survive when a host
-- clears package.loaded to reload its scripts.

local registry = debug.getregistry()
registry["asyncpool.shared"] = registry["asyncpool.shared"] or {}

---Returns the singleton `name`, calling `create` on first use.
---@generic T
---@param name string
---@param create fun(): T
---@return T
return function(name, create)
    local shared = registry["asyncpool.shared"]
    shared[name] = shared[name] or create()
    return shared[name]
end
