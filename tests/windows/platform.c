/* What has its own implementation on Windows: waits for a socket, paths and the journal's files. */
#include <winsock2.h>

#include <io.h>

#include "support/fault_proxy.h"
#include "support/harness.h"

/* Far below stall_timeout, which would end the wait too. */
enum { MAX_INTERRUPT_DELAY_MS = 5000 };

static void connection_uses_the_requested_mode(void) {
    asyncpool *pool = open_pool("");
    CHECK_INT(*select_text(pool, "SHOW SESSION STATUS LIKE 'Ssl_cipher'") != '\0',
              current_mode >= TLS);
    CHECK_INT(get_stats(pool).connections_pipelined > 0,
              current_mode == PIPELINED || current_mode == TLS);
    close_pool(pool);
}

static void certificate_is_verified(void) {
    asyncpool *pool;
    close_pool(open_pool(format("ssl-mode=VERIFY_IDENTITY&ssl-ca=Z:%s", get_test_setting("CA"))));
    CHECK(pool_init(format_test_url("ssl-mode=VERIFY_IDENTITY"), &pool) != ASYNCPOOL_OK);
    CHECK_CONTAINS(pool_last_error(), "certificate");
}

static void refused_connection_is_reported(void) {
    char port[8] = "0";
    asyncpool *pool;
    bind_loopback("127.0.0.1", port);
    CHECK_STATUS(pool_init(format_test_url_at(port, ""), &pool), ASYNCPOOL_ERR_CONNECTION);
    CHECK_INT(pool_last_errno(), 2003);
}

static void timeout_and_close_interrupt_a_blocked_read(void) {
    fault_proxy proxy = proxy_start();
    asyncpool *pool = open_url(format_test_url_at(proxy.port, "stall_timeout=60s"));
    asyncpool_job *job = create_job("SELECT 1", NULL, 0);
    asyncpool_result *result;
    CHECK_OK(pool_job_set_timeout(job, 100));
    proxy_stall(&proxy);
    ULONGLONG start_time = GetTickCount64();
    CHECK_OK(pool_run(pool, job, &result));
    CHECK_RESULT(result, ASYNCPOOL_ERR_TIMEOUT);
    CHECK_OK(pool_async_query(pool, "SELECT 1", NULL, 0, keep_result, &result));
    CHECK_STATUS(pool_close(pool, 100), ASYNCPOOL_ERR_TIMEOUT);
    CHECK_RESULT(result, ASYNCPOOL_ERR_CLOSED);
    CHECK(GetTickCount64() - start_time < MAX_INTERRUPT_DELAY_MS);
    proxy_stop(&proxy);
}

/* The requests and the replies both exceed the socket buffers. */
static void client_reads_while_it_writes(void) {
    static char large[1 << 20];
    asyncpool_value params[] = {ASYNCPOOL_BLOB(large, sizeof large)};
    asyncpool *pool = open_pool("");
    size_t success_count = 0;
    for (int i = 0; i < 32; i++)
        CHECK_OK(pool_async_query(pool, "SELECT ?", params, 1, count_success, &success_count));
    poll_until(pool, &success_count, 32);
    close_pool(pool);
}

static void descriptor_signals_an_event(void) {
    asyncpool *pool = open_pool("");
    WSAEVENT event = WSACreateEvent();
    SOCKET socket = (SOCKET)pool_fd(pool);
    CHECK(WSAEventSelect(socket, event, FD_READ) == 0);
    for (size_t success_count = 0; success_count < 200;) {
        CHECK_INT(WaitForSingleObject(event, 0), WAIT_TIMEOUT);
        CHECK_OK(pool_async_query(pool, "DO 1", NULL, 0, count_success, &success_count));
        CHECK_INT(WaitForSingleObject(event, INFINITE), WAIT_OBJECT_0);
        CHECK(WSAEnumNetworkEvents(socket, event, &(WSANETWORKEVENTS){0}) == 0);
        CHECK_INT(pool_poll(pool, 0), 1);
    }
    close_pool(pool);
}

static void option_file_has_a_drive_and_crlf_line_ends(void) {
    const char *path = "C:\\asyncpool options.cnf";
    FILE *file = fopen(path, "w");
    CHECK(file);
    fprintf(file, "[client]\nhost=127.0.0.1\nport=%s\nuser=%s\npassword=%s\n",
            get_test_setting("PORT"), get_test_setting("USER"), get_test_setting("PASSWORD"));
    fclose(file);
    close_pool(open_url(path));
    remove(path);
}

static size_t count_files(const char *pattern) {
    struct _finddata_t entry;
    intptr_t search = _findfirst(pattern, &entry);
    size_t count = search != -1;
    while (count && _findnext(search, &entry) == 0) count++;
    _findclose(search);
    return count;
}

static void journal_is_in_local_application_data_until_it_is_finished(void) {
    char pattern[MAX_PATH];
    snprintf(pattern, sizeof pattern, "%s\\asyncpool\\*-*", getenv("LOCALAPPDATA"));
    size_t count = count_files(pattern);
    asyncpool *pool = open_pool("");
    execute(pool, "CREATE TABLE t (n INT)");
    close_pool(open_pool(""));
    CHECK_INT(count_files(pattern), count + 1);
    close_pool(pool);
    CHECK_INT(count_files(pattern), count);
}

static void unusable_journal_directory_is_rejected(void) {
    asyncpool *pool;
    CHECK_STATUS(pool_init(format_test_url("journal=C:/windows/win.ini/journal"), &pool),
                 ASYNCPOOL_ERR_OPTION);
}

int main(int argc, char **argv) {
    static const test tests[] = {
        FOR_EACH_MODE(connection_uses_the_requested_mode),
        ONCE(certificate_is_verified),
        ONCE(refused_connection_is_reported),
        FOR_EACH_MODE(timeout_and_close_interrupt_a_blocked_read),
        FOR_EACH_MODE(client_reads_while_it_writes),
        ONCE(descriptor_signals_an_event),
        ONCE(option_file_has_a_drive_and_crlf_line_ends),
        ONCE(journal_is_in_local_application_data_until_it_is_finished),
        ONCE(unusable_journal_directory_is_rejected),
    };
    return run_tests(tests, COUNT(tests), argc, argv);
}
