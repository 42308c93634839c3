-- Constants and member names of asyncpool.h, read from its generated declarations.

local declarations = require("asyncpool.declarations")

local header = {}

---The constants ASYNCPOOL_<prefix>_*: numbers by lower-case name, and names by number.
---@param family string
---@return table<string, integer>, table<integer, string>
function header.get_constants(prefix)
    local numbers, names = {}, {}
    for name, number in declarations:gmatch("int ASYNCPOOL_" .. prefix .. "_([%w_]+) = (%d+)") do
        numbers[name:lower()] = tonumber(number)
        -- A log level and a log flag share both prefix and value; the level is declared first.
        names[tonumber(number)] = names[tonumber(number)] or name:lower()
    end
    return numbers, names
end

---The members of asyncpool_stats, in order.
---@type string[]
header.stats = {}
for name in declarations:match("struct asyncpool_stats (%b{})"):gmatch("([%w_]+);") do
    header.stats[#header.stats + 1] = name
end

return header
