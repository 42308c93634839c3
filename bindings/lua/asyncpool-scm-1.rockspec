rockspec_format = "3.0"
package = "asyncpool"
version = "scm-1"

-- Installed from this directory, with `luarocks make`.
source = { url = "." }

description = {
    summary = "A MySQL and MariaDB pool for programs with a main loop",
    detailed = [[
        Queries run on the threads of libasyncpool, which must be installed first. Their callbacks
        and coroutines run on the program's own thread, when it calls poll().
    ]],
    license = "MIT OR Apache-2.0",
    labels = { "database", "mysql" },
}

dependencies = { "lua >= 5.1, < 5.5" }

external_dependencies = {
    ASYNCPOOL = { header = "asyncpool.h", library = "asyncpool" },
}

build = {
    type = "builtin",
    copy_directories = {},
    modules = {
        asyncpool = "asyncpool.lua",
        ["asyncpool.await"] = "asyncpool/await.lua",
        ["asyncpool.backend"] = "asyncpool/backend.lua",
        ["asyncpool.columns"] = "asyncpool/columns.lua",
        ["asyncpool.cursor"] = "asyncpool/cursor.lua",
        ["asyncpool.declarations"] = "asyncpool/declarations.lua",
        ["asyncpool.dispatcher"] = "asyncpool/dispatcher.lua",
        ["asyncpool.errors"] = "asyncpool/errors.lua",
        ["asyncpool.ffi"] = "asyncpool/ffi.lua",
        ["asyncpool.header"] = "asyncpool/header.lua",
        ["asyncpool.job"] = "asyncpool/job.lua",
        ["asyncpool.lifetime"] = "asyncpool/lifetime.lua",
        ["asyncpool.options"] = "asyncpool/options.lua",
        ["asyncpool.oxmysql"] = "asyncpool/oxmysql.lua",
        ["asyncpool.params"] = "asyncpool/params.lua",
        ["asyncpool.password"] = "asyncpool/password.lua",
        ["asyncpool.pool"] = "asyncpool/pool.lua",
        ["asyncpool.result"] = "asyncpool/result.lua",
        ["asyncpool.rows"] = "asyncpool/rows.lua",
        ["asyncpool.runner"] = "asyncpool/runner.lua",
        ["asyncpool.settings"] = "asyncpool/settings.lua",
        ["asyncpool.shared"] = "asyncpool/shared.lua",
        ["asyncpool.stream"] = "asyncpool/stream.lua",
        ["asyncpool.transaction"] = "asyncpool/transaction.lua",
        ["asyncpool.values"] = "asyncpool/values.lua",
        ["asyncpool.waiting"] = "asyncpool/waiting.lua",
        ["asyncpool.native"] = {
            sources = { "native/job.c", "native/pool.c", "native/result.c", "native/values.c" },
            incdirs = { "$(ASYNCPOOL_INCDIR)" },
            libdirs = { "$(ASYNCPOOL_LIBDIR)" },
            libraries = { "asyncpool" },
        },
    },
}
