/* A small game server: players log in, find loot, save, trade and log out, at 50 ticks a second. At
 * the end the database must contain every save exactly once, and the bank as much gold as at the
 * start, even if it crashed in between.
 *
 * `make demo` kills the database halfway. While that is down the game server is killed too, and a
 * new one takes over its journal. The demo itself only creates four tables, and drops them. */
#define _DEFAULT_SOURCE /* for MAP_ANONYMOUS and mkdtemp() */
#include "example.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PLAYER_COUNT = 1000,
    TICK_US = 20000,
    TICK_COUNT = 300,
    CRASH_TICK = 150,
    TICKS_PER_LINE = 25,
    ACTIONS_PER_TICK = 50,
    POLL_BUDGET_US = 2000,
    ACCOUNT_COUNT = 50,
    INITIAL_BALANCE = 100,
    TRADES_PER_TICK = 2,
};

typedef struct player {
    enum { OFFLINE, LOGGING_IN, ONLINE } state;
    int64_t gold, saves; /* the expected stored values once the queue is empty */
} player;

/* What the game has done, in shared memory, so that it can be checked after the game's crash. */
static struct {
    player players[PLAYER_COUNT];
    int64_t saves_sent, saves_done, logins_done, stale_logins, failure_count;
    int64_t trades_committed, trades_declined, trade_restarts;
} *game;

static asyncpool *pool;
static asyncpool_job *job;
typedef struct trade {
    asyncpool_transaction *transaction;
    int buyer, seller, price;
} trade;

static volatile sig_atomic_t interrupted;

static void on_interrupt(int signal_number) { interrupted = signal_number; }

static bool check_success(const asyncpool_result *result) {
    if (result_status(result) == ASYNCPOOL_OK) return true;
    if (game->failure_count++ == 0) fprintf(stderr, "a job failed: %s\n", result_error(result));
    return false;
}

static void on_saved(asyncpool_result *result, void *user_data) {
    (void)user_data;
    game->saves_done += check_success(result);
}

static void on_logged_in(asyncpool_result *result, void *user_data) {
    player *player = user_data;
    int64_t stored_gold = check_success(result) && result_next_row(result) ? get_int(result, 0) : 0;
    game->stale_logins += stored_gold != player->gold;
    player->state = ONLINE;
    game->logins_done++;
}

static void on_log(const asyncpool_log_entry *entry, void *user_data) {
    (void)user_data;
    if (entry->event == ASYNCPOOL_EVENT_DOWN || entry->event == ASYNCPOOL_EVENT_UP ||
        entry->event == ASYNCPOOL_EVENT_NOTICE)
        printf("  log: %s\n", entry->message);
}

static void add_statement(const char *sql, const asyncpool_value *params, size_t count) {
    check_status(pool_job_add(job, sql, ASYNCPOOL_NUL_TERMINATED, params, count));
}

/* A save increments the stored value, so a lost, duplicated or partial save is detectable. */
static void save_loot(player *player, int gold) {
    asyncpool_value loot[] = {ASYNCPOOL_INT(player - game->players), ASYNCPOOL_INT(gold),
                              ASYNCPOOL_INT(gold)};
    add_statement(
        "INSERT INTO asyncpool_demo_player VALUES (?, ?) ON DUPLICATE KEY UPDATE gold = gold + ?",
        loot, 3);
    add_statement("INSERT INTO asyncpool_demo_loot (player, gold) VALUES (?, ?)", loot, 2);
    check_status(pool_job_set_flags(job, ASYNCPOOL_JOB_TRANSACTION));
    check_status(pool_submit(pool, job, on_saved, NULL, NULL));
    player->gold += gold;
    player->saves++;
    game->saves_sent++;
}

static void start_trade(trade *trade);

static void end_trade(trade *trade) {
    pool_transaction_free(trade->transaction); /* rolls back unless it has committed */
    free(trade);
}

static void on_trade_ended(asyncpool_result *result, void *user_data) {
    trade *trade = user_data;
    if (result_status(result) != ASYNCPOOL_OK && pool_transaction_restart(trade->transaction)) {
        game->trade_restarts++;
        start_trade(trade);
    } else {
        game->trades_committed += check_success(result);
        end_trade(trade);
    }
}

static void set_balance(const trade *trade, int account, int64_t gold) {
    asyncpool_value params[] = {ASYNCPOOL_INT(gold), ASYNCPOOL_INT(account)};
    const char *sql = "UPDATE asyncpool_demo_bank SET gold = ? WHERE id = ?";
    check_status(pool_transaction_query(trade->transaction, sql, params, 2, NULL, NULL));
}

/* It stores absolute values, so the total changes if a trade is not isolated or not atomic. */
static void on_balances(asyncpool_result *result, void *user_data) {
    trade *trade = user_data;
    int64_t buyer_gold = 0, seller_gold = 0;
    while (result_next_row(result))
        *(get_int(result, 0) == trade->buyer ? &buyer_gold : &seller_gold) = get_int(result, 1);
    if (result_status(result) != ASYNCPOOL_OK) {
        on_trade_ended(result, trade);
    } else if (buyer_gold < trade->price) {
        game->trades_declined++;
        end_trade(trade);
    } else {
        set_balance(trade, trade->buyer, buyer_gold - trade->price);
        set_balance(trade, trade->seller, seller_gold + trade->price);
        check_status(pool_transaction_commit(trade->transaction, on_trade_ended, trade));
    }
}

static void start_trade(trade *trade) {
    asyncpool_value ids[] = {ASYNCPOOL_INT(trade->buyer), ASYNCPOOL_INT(trade->seller)};
    const char *sql = "SELECT id, gold FROM asyncpool_demo_bank WHERE id IN (?, ?) FOR UPDATE";
    check_status(pool_transaction_query(trade->transaction, sql, ids, 2, on_balances, trade));
}

static void begin_trades(void) {
    for (int index = 0; index < TRADES_PER_TICK; index++) {
        trade *trade = malloc(sizeof *trade);
        if (!trade) exit_with_error("cannot allocate a trade");
        trade->buyer = rand() % ACCOUNT_COUNT;
        trade->seller = (trade->buyer + 1 + rand() % (ACCOUNT_COUNT - 1)) % ACCOUNT_COUNT;
        trade->price = 1 + rand() % 50;
        check_status(pool_begin_transaction(pool, 0, &trade->transaction));
        start_trade(trade);
    }
}

static void log_in_players(void) {
    for (int action = 0; action < ACTIONS_PER_TICK; action++) {
        player *player = &game->players[rand() % PLAYER_COUNT];
        if (player->state != OFFLINE) continue;
        asyncpool_value id[] = {ASYNCPOOL_INT(player - game->players)};
        check_status(pool_async_query(pool, "SELECT gold FROM asyncpool_demo_player WHERE id = ?",
                                      id, 1, on_logged_in, player));
        player->state = LOGGING_IN;
    }
}

static void update_world(void) {
    for (int action = 0; action < ACTIONS_PER_TICK; action++) {
        player *player = &game->players[rand() % PLAYER_COUNT];
        if (player->state != ONLINE) continue;
        save_loot(player, 1 + rand() % 100);
        if (rand() % 20 == 0) player->state = OFFLINE;
    }
}

static void run_game_loop(int first_tick, int last_tick) {
    int64_t start = get_time_us(), line_start = start, max_tick_us = 0;
    int64_t saves_before = game->saves_done;
    for (int tick = first_tick; tick <= last_tick && !interrupted; tick++) {
        int64_t tick_start = get_time_us();
        pool_poll(pool, POLL_BUDGET_US);
        log_in_players();
        update_world();
        begin_trades();
        int64_t now = get_time_us();
        if (now - tick_start > max_tick_us) max_tick_us = now - tick_start;

        if (tick % TICKS_PER_LINE == 0) {
            printf("%4.1f s  %9.2f ms  %5zu  %7" PRId64 "  %6" PRId64 "  %6" PRId64 "  %s\n",
                   tick * TICK_US / 1e6, (double)max_tick_us / 1e3, pool_queue_depth(pool),
                   (game->saves_done - saves_before) * 1000000 / (now - line_start), game->logins_done,
                   game->trades_committed, pool_state(pool) == ASYNCPOOL_STATE_UP ? "up" : "DOWN");
            line_start = now, max_tick_us = 0, saves_before = game->saves_done;
        }
        sleep_until(start + (int64_t)(tick - first_tick + 1) * TICK_US);
    }
}

/* Compares the tables with the game's in-memory state. */
static bool verify_tables(asyncpool *admin_pool) {
    asyncpool_result *rows;
    check_status(
        pool_query(admin_pool,
                   "SELECT p.id, p.gold, SUM(l.gold), COUNT(*) FROM asyncpool_demo_player p "
                   "JOIN asyncpool_demo_loot l ON l.player = p.id GROUP BY p.id, p.gold",
                   NULL, 0, &rows));
    check_result(rows);
    int64_t stored_count = 0, wrong_players = 0;
    while (result_next_row(rows)) {
        const player *player = &game->players[get_int(rows, 0)];
        stored_count += get_int(rows, 3);
        wrong_players += get_int(rows, 1) != player->gold || get_int(rows, 2) != player->gold ||
                         get_int(rows, 3) != player->saves;
    }
    result_free(rows);

    printf("\n%" PRId64 " saves sent, %" PRId64 " confirmed by a callback, %" PRId64 " stored; %" PRId64
           " players with wrong gold; %" PRId64 " stale logins\n",
           game->saves_sent, game->saves_done, stored_count, wrong_players, game->stale_logins);
    return stored_count == game->saves_sent && game->failure_count + wrong_players + game->stale_logins == 0;
}

static bool verify_bank(asyncpool *admin_pool) {
    asyncpool_result *row;
    check_status(pool_query(admin_pool, "SELECT SUM(gold), MIN(gold) FROM asyncpool_demo_bank", NULL, 0, &row));
    check_result(row);
    result_next_row(row);
    int64_t total_gold = get_int(row, 0), min_gold = get_int(row, 1);
    result_free(row);

    printf("%" PRId64 " trades committed, %" PRId64 " declined, %" PRId64 " restarted; the bank has %" PRId64
           " of its %d gold\n",
           game->trades_committed, game->trades_declined, game->trade_restarts, total_gold,
           ACCOUNT_COUNT * INITIAL_BALANCE);
    return total_gold == ACCOUNT_COUNT * INITIAL_BALANCE && min_gold >= 0 && game->trades_committed > 0;
}

/* Runs a game server in a child process. Returns whether it ended as planned. */
static bool run_game_server(asyncpool_options *options, int first_tick, int last_tick) {
    pid_t child = fork();
    if (child == 0) {
        check_status(pool_open(options, &pool));
        check_status(pool_set_log(pool, on_log, NULL, 0));
        job = pool_job_new();
        for (int index = 0; index < PLAYER_COUNT; index++) game->players[index].state = OFFLINE;
        run_game_loop(first_tick, last_tick);
        if (last_tick < TICK_COUNT && !interrupted) {
            printf("  *** killing the game server with SIGKILL; its queue has %zu jobs\n", pool_queue_depth(pool));
            raise(SIGKILL);
        }
        check_status(pool_close(pool, 120000));
        _exit(0);
    }
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static asyncpool *admin_pool;
static pid_t main_process;
static char journal_directory[] = "/tmp/asyncpool-demo.XXXXXX";

static void drop_tables(void) {
    if (getpid() != main_process) return;
    if (pool_execute(
            admin_pool,
            "DROP TABLE IF EXISTS asyncpool_demo_player, asyncpool_demo_loot, "
            "asyncpool_demo_bank, asyncpool_demo_marker",
            NULL, 0, NULL) != ASYNCPOOL_OK)
        fprintf(stderr, "cannot drop the asyncpool_demo tables: %s\n", pool_last_error());
    pool_close(admin_pool, 5000);
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGINT, on_interrupt);
    asyncpool_options *options = parse_options(argc, argv);
    check_status(pool_options_set(options, "name", "demo"));
    check_status(pool_options_set(options, "workers", "1"));
    check_status(pool_options_set(options, "marker_table", "asyncpool_demo_marker"));
    check_status(pool_options_set(options, "journal", "off"));
    check_status(pool_open(options, &admin_pool));

    /* This fails if the table exists, so that drop_tables() never drops an existing table. */
    check_status(pool_execute(
        admin_pool, "CREATE TABLE asyncpool_demo_player (id INT PRIMARY KEY, gold BIGINT)", NULL, 0,
        NULL));
    main_process = getpid();
    atexit(drop_tables);
    check_status(pool_execute(admin_pool,
                              "CREATE TABLE asyncpool_demo_loot (id SERIAL, player INT, gold INT)",
                              NULL, 0, NULL));
    check_status(pool_execute(admin_pool, "CREATE TABLE asyncpool_demo_bank (id INT PRIMARY KEY, gold BIGINT)",
                              NULL, 0, NULL));
    for (int id = 0; id < ACCOUNT_COUNT; id++) {
        asyncpool_value account[] = {ASYNCPOOL_INT(id), ASYNCPOOL_INT(INITIAL_BALANCE)};
        check_status(pool_execute(admin_pool, "INSERT INTO asyncpool_demo_bank VALUES (?, ?)", account, 2, NULL));
    }

    game = mmap(NULL, sizeof *game, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (game == MAP_FAILED || !mkdtemp(journal_directory)) exit_with_error("cannot create the shared memory or the journal directory");
    check_status(pool_options_set(options, "journal", journal_directory));
    check_status(pool_options_set(options, "start_offline", "on"));
    puts("  time  longest tick  queue  saves/s  logins  trades  database");
    bool has_run = run_game_server(options, 1, CRASH_TICK) && run_game_server(options, CRASH_TICK + 1, TICK_COUNT);
    pool_options_free(options);
    rmdir(journal_directory);
    if (!has_run) exit_with_error("The game server failed.");

    if (!verify_tables(admin_pool) || !verify_bank(admin_pool))
        exit_with_error("The database does not match the game.");
    puts("No save was lost, duplicated or partially applied, and no trade changed the total gold.");
    return 0;
}
