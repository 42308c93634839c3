-- Streams two million rows, and checks the peak memory of the process.

local asyncpool = require("asyncpool")

local MAX_PEAK_KIB = 50 * 1000 * 1000 / 1024
local pool = assert(asyncpool.open({ url = os.getenv("ASYNCPOOL_TEST_URL"), slow_query_time = 0 }))
local numbers = {}
for number = 1, 2000 do
    numbers[number] = { number }
end
assert(pool.blocking:run_script("DROP TABLE IF EXISTS numbers; CREATE TABLE numbers (n INT PRIMARY KEY)"))
assert(pool.blocking:query("INSERT INTO numbers VALUES ?", { numbers }))

local sql =
    "SELECT a.n, b.n AS m, CONCAT(a.n, REPEAT('x', 40), b.n) AS text FROM numbers a, numbers b WHERE b.n <= ?"
local row_count = 0
for _ in pool.blocking:stream(sql, { 1000 }):rows() do
    row_count = row_count + 1
end
pool:close()

local status = assert(io.open("/proc/self/status"))
local peak_kib = tonumber(status:read("*a"):match("VmHWM:%s*(%d+)"))
status:close()
print(("%d rows, peak memory %d KiB"):format(row_count, peak_kib))
assert(row_count == 2000000 and peak_kib < MAX_PEAK_KIB)
