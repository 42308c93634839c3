// Pools that are never closed drain their queues at process exit. With no argument it queues
// writes and returns from main(); with one it checks that they were stored.

#include "asyncpool.hpp"

#include <cstdio>

static apool::Pool global(std::getenv("ASYNCPOOL_TEST_URL"));

static struct SavesAtExit {
    bool enabled = false;
    ~SavesAtExit() {
        if (enabled)
            global.async_query("INSERT INTO at_exit VALUES (?)", 0);
    }
} saves_at_exit;

int main(int argc, char **) {
    if (argc > 1) {
        const int rows = global.query("SELECT COUNT(*) FROM at_exit").one<int>();
        std::printf("rows written at exit: %d\n", rows);
        return rows == 201 ? 0 : 1;
    }
    global.execute("CREATE TABLE at_exit (n INT)");
    apool::define_shared("game", std::getenv("ASYNCPOOL_TEST_URL"));
    for (apool::Pool *pool : {&global, &apool::shared("game")}) {
        pool->async_query("DO SLEEP(0.2)");
        for (int n = 0; n < 100; ++n)
            pool->async_query("INSERT INTO at_exit VALUES (?)", n);
    }
    apool::shared("game").async_query("SELECT 1", [](apool::Result &) { std::abort(); });
    saves_at_exit.enabled = true;
}
