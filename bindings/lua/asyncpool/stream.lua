-- Reads a large result in chunks, while the server sends it.

local await = require("asyncpool.await")
local backend = require("asyncpool.backend")
local errors = require("asyncpool.errors")
local job = require("asyncpool.job")
local lifetime = require("asyncpool.lifetime")
local result = require("asyncpool.result")

local stream = {}

---close() stops the statement. The end of the rows and a failure close the stream too.
---@class asyncpool.Stream: asyncpool.Owner
---@field columns asyncpool.Column[]? Those of the last row that was fetched.
---@field package dispatcher asyncpool.Dispatcher
---@field package settings asyncpool.Settings
---@field package cursor asyncpool.Cursor? The current chunk.
---@field package get_chunk fun(self): any, string?, asyncpool.Failure?
local Stream = lifetime.create_class("stream", backend.stream_free)

---The next row, nil after the last, or nil, a message and the failure.
---@param row asyncpool.Row? A table to fill instead of creating one.
---@return asyncpool.Row?, string?, asyncpool.Failure?
function Stream:fetch(row)
    lifetime.get_handle(self, Stream)
    local fetched = self.cursor and self.cursor:fetch(row)
    while not fetched do
        self.cursor = nil
        local cursor, _, failure = self:get_chunk()
        if not cursor then
            self:close()
            if failure then
                return errors.return_failure(failure)
            end
            return nil
        end
        self.cursor, self.columns = cursor, cursor.columns
        fetched = cursor:fetch(row)
    end
    return fetched
end

---Iterates over the remaining rows. A failure raises an error, so that it cannot pass for their end.
---@param row asyncpool.Row? A table to reuse for every row.
---@return (fun(): asyncpool.Row?), nil, nil, asyncpool.Stream # Lua 5.4 closes the stream after the loop.
function Stream:rows(row)
    lifetime.get_handle(self, Stream)
    local function fetch_row()
        local fetched, message, failure = self:fetch(row)
        if failure then
            errors.raise("%s: %s", failure.status, message)
        end
        return fetched
    end
    return fetch_row, nil, nil, self
end

local function open_stream(dispatcher, get_chunk, sql, params, options)
    local job_handle, settings = job.build_query("stream", nil, sql, params, options)
    local status, handle = backend.open_stream(dispatcher.handle, job_handle)
    job.release(job_handle)
    errors.check(status)
    local self = lifetime.create_owner(Stream, handle)
    self.dispatcher, self.settings, self.get_chunk = dispatcher, settings, get_chunk
    settings.is_discardable = true
    dispatcher:register_resource(self, settings.owner)
    return self
end

local function fetch_chunk(self)
    local status, handle = backend.stream_fetch(self.handle)
    if status ~= errors.OK then
        return errors.return_rejection(status)
    end
    return result.read_and_free(handle, self.settings, self.dispatcher.row_format)
end

local function await_chunk(self)
    local dispatcher = self.dispatcher
    await.check(dispatcher)
    return await.call(dispatcher, dispatcher.request_chunk, self.handle, self.settings)
end

local function create_opener(get_chunk)
    return function(dispatcher, sql, params, options)
        local self = open_stream(dispatcher, get_chunk, sql, params, options)
        self.settings.method = "stream_cursor"
        return self
    end
end

stream.open_blocking = create_opener(fetch_chunk)
stream.open_awaited = create_opener(await_chunk)

local function reject_fetch()
    errors.raise("this stream passes its rows to its callback")
end

---Calls `callback` with each chunk of rows, and then with nil and any failure.
---@return asyncpool.Stream
function stream.open_with_callback(dispatcher, sql, params, options, callback)
    errors.expect(callback, "function", "the callback")
    local self = open_stream(dispatcher, reject_fetch, sql, params, options)
    local handle_chunk
    local function request_chunk()
        local status = dispatcher:request_chunk(handle_chunk, self.handle, self.settings)
        if status ~= errors.OK then
            handle_chunk(errors.return_rejection(status))
        end
    end
    function handle_chunk(rows, message, failure)
        if not self.handle then
            return
        elseif not rows then
            self:close()
            return callback(nil, message, failure)
        end
        local ok, continues = xpcall(function()
            return callback(rows)
        end, debug.traceback)
        if not ok then
            dispatcher:report_callback_error(continues)
        end
        if not ok or continues == false then
            self:close()
        elseif self.handle then
            request_chunk()
        end
    end
    request_chunk()
    return self
end

return stream
