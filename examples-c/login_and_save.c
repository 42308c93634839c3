/* A player is saved in one transaction and loaded in one batch. Both jobs have the player's id as
 * their key, so the login runs after the save although the pool has four workers. */
#include "example.h"

typedef struct player {
    int64_t id, gold;
    bool online;
} player;

static void add_statement(asyncpool_job *job, const char *sql, const asyncpool_value *params,
                          size_t count) {
    check_status(pool_job_add(job, sql, ASYNCPOOL_NUL_TERMINATED, params, count));
}

static void submit_for_player(asyncpool *pool, asyncpool_job *job, player *player,
                              asyncpool_callback callback) {
    check_status(pool_job_set_keys(job, (uint64_t)player->id, 0));
    check_status(pool_submit(pool, job, callback, player, NULL));
    pool_job_free(job);
}

static void on_saved(asyncpool_result *result, void *user_data) {
    const player *player = user_data;
    check_result(result);
    printf("player %" PRId64 " is saved\n", player->id);
}

static void save_player(asyncpool *pool, player *player, const char *const *items,
                        size_t item_count) {
    asyncpool_job *job = pool_job_new();
    check_status(pool_job_set_flags(job, ASYNCPOOL_JOB_TRANSACTION));

    asyncpool_value row[] = {ASYNCPOOL_INT(player->id), ASYNCPOOL_INT(player->gold)};
    add_statement(job, "REPLACE INTO example_player VALUES (?, ?)", row, 2);
    add_statement(job, "DELETE FROM example_item WHERE owner = ?", row, 1);
    for (size_t slot = 0; slot < item_count; slot++) {
        asyncpool_value item[] = {row[0], ASYNCPOOL_UINT(slot), ASYNCPOOL_TEXT(items[slot])};
        add_statement(job, "INSERT INTO example_item VALUES (?, ?, ?)", item, 3);
    }
    submit_for_player(pool, job, player, on_saved);
}

static void on_loaded(asyncpool_result *result, void *user_data) {
    player *player = user_data;
    check_result(result);
    if (!result_next_row(result)) exit_with_error("no such player");
    player->gold = get_int(result, 0);
    printf("player %" PRId64 " logs in with %" PRId64 " gold", player->id, player->gold);

    check_status(result_seek_statement(result, 1));
    while (result_next_row(result)) printf(", %s", result_text(result, 0, NULL));
    putchar('\n');
    player->online = true;
}

static void log_in(asyncpool *pool, player *player) {
    asyncpool_job *job = pool_job_new();
    asyncpool_value id[] = {ASYNCPOOL_INT(player->id)};
    add_statement(job, "SELECT gold FROM example_player WHERE id = ?", id, 1);
    add_statement(job, "SELECT name FROM example_item WHERE owner = ? ORDER BY slot", id, 1);
    submit_for_player(pool, job, player, on_loaded);
}

int main(int argc, char **argv) {
    asyncpool *pool = open_pool(argc, argv, "4");
    check_status(pool_execute(pool, "CREATE TABLE example_player (id INT PRIMARY KEY, gold BIGINT)",
                              NULL, 0, NULL));
    check_status(pool_execute(pool,
                              "CREATE TABLE example_item (owner INT, slot INT, name VARCHAR(40), "
                              "PRIMARY KEY (owner, slot))",
                              NULL, 0, NULL));

    const char *items[] = {"a rusty sword", "a bard's lute"};
    player leaving = {.id = 7, .gold = 250}, returning = {.id = 7};
    save_player(pool, &leaving, items, 2);
    log_in(pool, &returning);
    while (!returning.online) {
        check_status(pool_wait(pool, 0));
        pool_poll(pool, 0);
    }

    check_status(pool_execute(pool, "DROP TABLE example_player, example_item", NULL, 0, NULL));
    check_status(pool_close(pool, 5000));
    return 0;
}
