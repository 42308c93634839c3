/* Transports, TLS modes and authentication. Usage: connect
 * [--server-has-no-tls] */
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>
#include <unistd.h>

#include "support/fault_proxy.h"
#include "support/harness.h"

/* Overrides the C library's function, to resolve two test host names to
 * loopback addresses. */
int getaddrinfo(const char *name, const char *service,
                const struct addrinfo *hints, struct addrinfo **list) {
  int (*resolve)(const char *, const char *, const struct addrinfo *,
                 struct addrinfo **);
  *(void **)&resolve = dlsym(RTLD_NEXT, "getaddrinfo");
  if (strcmp(name, "alias.test") == 0)
    return resolve("127.0.0.1", service, hints, list);
  if (strcmp(name, "two-addresses.test") != 0)
    return resolve(name, service, hints, list);

  CHECK(resolve("127.0.0.2", service, hints, list) == 0);
  while (*list)
    list = &(*list)->ai_next;
  return resolve("127.0.0.1", service, hints, list);
}

static bool is_encrypted(asyncpool *pool) {
  return *select_text(pool, "SHOW SESSION STATUS LIKE 'Ssl_cipher'") != '\0';
}

static void check_connects(const char *options, bool encrypted) {
  asyncpool *pool = open_pool(options);
  CHECK_INT(is_encrypted(pool), encrypted);
  CHECK_INT(get_stats(pool).connections_pipelined > 0,
            current_mode == PIPELINED || current_mode == TLS);
  close_pool(pool);
}

static void check_connect_fails(const char *options,
                                const char *expected_text) {
  asyncpool *pool;
  if (pool_init(format_test_url(options), &pool) == ASYNCPOOL_OK)
    FAIL("connected with %s", options);
  CHECK_CONTAINS(pool_last_error(), expected_text);
  CHECK_NOT_CONTAINS(pool_last_error(), get_test_setting("PASSWORD"));
}

static void connection_uses_the_requested_mode(void) {
  check_connects("", current_mode >= TLS);
}

static void check_client_host(const char *options, const char *host) {
  asyncpool *pool = open_pool(options);
  CHECK_TEXT(select_text(pool, "SELECT SUBSTRING_INDEX(USER(), '@', -1)"),
             host);
  close_pool(pool);
}

static void ipv6_works_if_available(void) {
  asyncpool *pool = open_pool("");
  bool has_ipv6 = strstr(select_text(pool, "SELECT @@bind_address"), "::1");
  close_pool(pool);
  if (has_ipv6)
    check_client_host(format("host=[::1]:%s", get_test_setting("PORT")), "::1");
}

static void unix_sockets_work(void) {
  const char *pipeline = "on";
  for (int i = 0; i < 2; i++, pipeline = "off")
    check_client_host(format("host=localhost&socket=%s&pipeline=%s",
                             get_test_setting("SOCKET"), pipeline),
                      "localhost");
  check_connect_fails(
      format("host=localhost&socket=%s/missing", get_test_setting("DIR")),
      "missing");
}

/* Through a tunnel, the socket path that the server reports may belong to
 * another server. */
static void tcp_is_never_replaced_by_the_unix_socket(void) {
  check_client_host("", "127.0.0.1");
}

static const char *format_host_options(const char *host, const char *options) {
  return format("host=%s:%s&%s", host, get_test_setting("PORT"), options);
}

static void every_address_of_a_name_is_tried(void) {
  char port[8];
  strcpy(port, get_test_setting("PORT"));
  int not_listening = bind_loopback("127.0.0.2", port);
  check_client_host(format_host_options("two-addresses.test", "workers=1"),
                    "127.0.0.1");
  close(not_listening);
}

static const char *format_verify_options(const char *ca) {
  return format("ssl-mode=VERIFY_IDENTITY&ssl-ca=%s", ca);
}

static void each_ssl_mode_is_enforced(void) {
  check_connects("ssl-mode=DISABLED", false);
  check_connects("ssl-mode=PREFERRED", true);
  check_connects(format_host_options("alias.test", "ssl-mode=REQUIRED"), true);
  check_connects(format_verify_options(get_test_setting("CA")), true);
  check_connects(format_host_options("localhost", format_verify_options(
                                                      get_test_setting("CA"))),
                 true);
  check_connects(format("ssl-mode=VERIFY_CA&ssl-ca=%s", get_test_setting("CA")),
                 true);
  check_connect_fails(format("host=localhost&socket=%s&ssl-mode=REQUIRED",
                             get_test_setting("SOCKET")),
                      "TLS");
}

static void verification_rejects_an_untrusted_certificate(void) {
  char other_ca[256];
  snprintf(other_ca, sizeof other_ca, "%s/other-ca.pem",
           get_test_setting("DIR"));
  CHECK(system(
            format("openssl req -x509 -newkey ec -pkeyopt "
                   "ec_paramgen_curve:P-256 -nodes -subj "
                   "'/CN=asyncpool test CA' -keyout %s.key -out %s 2>/dev/null",
                   other_ca, other_ca)) == 0);
  check_connect_fails(format_verify_options(other_ca), "certificate");
  check_connect_fails("ssl-mode=VERIFY_IDENTITY", "certificate");
  check_connect_fails(
      format_host_options("alias.test",
                          format_verify_options(get_test_setting("CA"))),
      "alias.test");
  check_connect_fails(
      format_verify_options(format("%s/missing.pem", get_test_setting("DIR"))),
      "missing.pem");
}

static void only_preferred_falls_back_to_plaintext(void) {
  check_connects("ssl-mode=PREFERRED", false);
  check_connect_fails("ssl-mode=REQUIRED", "TLS");
  check_connect_fails(format_verify_options(get_test_setting("CA")), "TLS");
}

static void execute_as_admin(const char *sql) {
  asyncpool *pool = open_pool("");
  execute(pool, sql);
  close_pool(pool);
}

#define SPECIAL_PASSWORD "p@#;=%/ \xC3\xA9"
#define GUEST_OPTIONS                                                          \
  "user=guest&password=p%40%23%3B%3D%25%2F%20%C3%A9&database="

static void create_guest(const char *plugin, const char *requirement) {
  execute_as_admin("DROP USER IF EXISTS guest");
  execute_as_admin(
      format(is_mariadb()
                 ? "CREATE USER guest IDENTIFIED VIA %s USING PASSWORD('%s') %s"
                 : "CREATE USER guest IDENTIFIED WITH %s BY '%s' %s",
             plugin, SPECIAL_PASSWORD, requirement));
}

static void check_guest_logs_in(const char *options) {
  asyncpool *pool = open_pool(options);
  CHECK_TEXT(select_text(pool, "SELECT CURRENT_USER()"), "guest@%");
  CHECK_NOT_CONTAINS(take_log(pool, ANY_EVENT), "p@#");
  close_pool(pool);
}

static const char *get_public_key_plugin(void) {
  return is_mariadb() ? "ed25519" : "caching_sha2_password";
}

/* MySQL 9 has no mysql_native_password. */
static const char *get_hash_plugin(void) {
  return get_test_setting("VERSION")[0] == '9' ? get_public_key_plugin()
                                               : "mysql_native_password";
}

static void each_plugin_logs_in_from_a_cold_and_a_warm_cache(void) {
  const char *plugins[] = {get_hash_plugin(), get_public_key_plugin()};
  for (size_t i = 0; i < COUNT(plugins); i++) {
    create_guest(plugins[i], "");
    execute_as_admin(
        "FLUSH PRIVILEGES"); /* empties the cache of caching_sha2_password */
    check_guest_logs_in(GUEST_OPTIONS);
    check_guest_logs_in(GUEST_OPTIONS);
    check_connect_fails(GUEST_OPTIONS "&password=wrong", "Access denied");
  }
}

/* One in 256 ed25519 nonces ends in a zero byte, which must not be treated as a
 * terminator. */
static void login_succeeds_with_any_nonce(void) {
  create_guest(get_public_key_plugin(), "");
  for (int i = 0; i < (is_mariadb() ? 16 : 1); i++)
    close_pool(open_pool(
        GUEST_OPTIONS "&workers=1&initial_connections=48&max_connections=48"));
}

static void client_certificate_is_presented(void) {
  create_guest(get_hash_plugin(), "REQUIRE X509");
  check_connect_fails(GUEST_OPTIONS "&ssl-mode=REQUIRED", "Access denied");
  check_guest_logs_in(format("%s&ssl-mode=REQUIRED&ssl-cert=%s/tls/"
                             "server.pem&ssl-key=%s/tls/server.key",
                             GUEST_OPTIONS, get_test_setting("DIR"),
                             get_test_setting("DIR")));
}

static void send_packet(int client, char sequence, const char *payload,
                        size_t length) {
  send(client, (char[]){(char)length, 0, 0, sequence}, 4, MSG_NOSIGNAL);
  send(client, payload, length, MSG_NOSIGNAL);
}

/* A mock server that replies to every login with a switch to a nonexistent
 * plugin. */
static void *request_unknown_plugin(void *listener) {
  static const char handshake[] = "\x0A"
                                  "5.5.5-10.4.10-MariaDB\0"
                                  "\1\0\0\0"
                                  "12345678\0"
                                  "\xFE\xF7"
                                  "\x2D"
                                  "\2\0"
                                  "\x3F\x01"
                                  "\x15"
                                  "\0\0\0\0\0\0\0\0\0\0"
                                  "123456789012\0"
                                  "mysql_native_password";
  static const char request[] = "\xFE"
                                "unknown_plugin\0"
                                "12345678901234567890";
  for (int client; (client = accept(*(int *)listener, NULL, NULL)) >= 0;
       close(client)) {
    char reply[4096];
    send_packet(client, 0, handshake, sizeof handshake);
    if (read(client, reply, sizeof reply) > 0)
      send_packet(client, 2, request, sizeof request);
  }
  return NULL;
}

static void error_names_an_unknown_plugin(void) {
  char port[8] = "0";
  int listener = bind_loopback("127.0.0.1", port);
  pthread_t server;
  CHECK(listen(listener, 8) == 0);
  CHECK(pthread_create(&server, NULL, request_unknown_plugin, &listener) == 0);
  check_connect_fails(format("port=%s", port), "unknown_plugin");
  shutdown(listener, SHUT_RDWR);
  pthread_join(server, NULL);
  close(listener);
}

int main(int argc, char **argv) {
  static const test without_tls[] = {
      ONCE(only_preferred_falls_back_to_plaintext)};
  static const test tests[] = {
      FOR_EACH_MODE(connection_uses_the_requested_mode),
      FOR_EACH_MODE(ipv6_works_if_available),
      ONCE(unix_sockets_work),
      FOR_EACH_MODE(tcp_is_never_replaced_by_the_unix_socket),
      FOR_EACH_MODE(every_address_of_a_name_is_tried),
      FOR_EACH_MODE(each_ssl_mode_is_enforced),
      ONCE(verification_rejects_an_untrusted_certificate),
      FOR_EACH_MODE(each_plugin_logs_in_from_a_cold_and_a_warm_cache),
      ONCE(login_succeeds_with_any_nonce),
      ONCE(client_certificate_is_presented),
      ONCE(error_names_an_unknown_plugin),
  };
  if (argc > 1 && strcmp(argv[1], "--server-has-no-tls") == 0)
    return run_tests(without_tls, COUNT(without_tls), 1, argv);
  return run_tests(tests, COUNT(tests), argc, argv);
}
