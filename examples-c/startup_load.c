/* Start-up: several threads each load a table with blocking calls, on connections of their own. */
#include "example.h"

#include <pthread.h>
#include <string.h>

/* Generates 1,000 rows, so that the example needs no schema. */
#define TABLE(name)                                                                                \
    "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000) "          \
    "SELECT id, CONCAT('" name " ', id) FROM n"

typedef struct entry {
    int64_t id;
    char *name;
} entry;

typedef struct table {
    const char *sql;
    pthread_t loader;
    entry *entries;
    size_t count;
} table;

static asyncpool *pool;

static void *load_table(void *argument) {
    table *table = argument;

    /* The binary protocol avoids formatting and parsing numbers as text. */
    asyncpool_job *job = pool_job_new();
    check_status(pool_job_add(job, table->sql, ASYNCPOOL_NUL_TERMINATED, NULL, 0));
    check_status(pool_job_set_flags(job, ASYNCPOOL_JOB_BINARY));
    asyncpool_result *result;
    check_status(pool_run(pool, job, &result));
    pool_job_free(job);
    check_result(result);

    table->entries = calloc(result_row_count(result), sizeof(entry));
    if (!table->entries) exit_with_error("out of memory");
    while (result_next_row(result)) {
        /* The text is valid only until the result is freed. */
        entry row = {get_int(result, 0), strdup(result_text(result, 1, NULL))};
        table->entries[table->count++] = row;
    }
    result_free(result);
    return NULL;
}

int main(int argc, char **argv) {
    table tables[] = {{.sql = TABLE("item")},
                      {.sql = TABLE("creature")},
                      {.sql = TABLE("quest")},
                      {.sql = TABLE("spell")}};
    const table *end = tables + sizeof tables / sizeof *tables;
    pool = open_pool(argc, argv, "1");

    for (table *table = tables; table < end; table++)
        if (pthread_create(&table->loader, NULL, load_table, table) != 0)
            exit_with_error("cannot start a thread");

    for (table *table = tables; table < end; table++) {
        pthread_join(table->loader, NULL);
        printf("loaded %zu rows, up to %s\n", table->count, table->entries[table->count - 1].name);
        for (size_t i = 0; i < table->count; i++) free(table->entries[i].name);
        free(table->entries);
    }
    check_status(pool_close(pool, 5000));
    return 0;
}
