#!/usr/bin/env bash
# Manages a temporary proxy on loopback in front of a server of server.sh, with its files in DIR.
#
#   proxy.sh start DIR KIND SERVER_DIR    blocks until the proxy listens, and prints its port
#   proxy.sh stop DIR
#
# KIND is one of:
#   haproxy           HAProxy in TCP mode
#   router            MySQL Router with a static route; it terminates TLS
#   sharing-router    the same with connection_sharing
#   cluster-router    MySQL Router that follows the primary of the server's replication group
# The log is DIR/proxy.log.
set -euo pipefail

scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

run_sql() {
    "$scripts/server.sh" sql "$server_dir" --skip-column-names "$@"
}

configure_haproxy() {
    command=("$(PATH=$PATH:/usr/sbin command -v haproxy)" -db -f "$dir/proxy.conf")
    cat <<CONF
global
    maxconn 2000
listen database
    mode tcp
    bind 127.0.0.1:$port
    server database 127.0.0.1:$server_port
    timeout connect 5s
    timeout client 8h
    timeout server 8h
CONF
}

# The arguments are further lines of the default section.
print_router_configuration() {
    command=("$router_prefix/bin/mysqlrouter" --config "$dir/proxy.conf")
    if ((EUID == 0)); then command+=(--user=root); fi
    # The tests abort many logins, after which Router would block their host.
    cat <<CONF
[DEFAULT]
plugin_folder=$router_prefix/lib/mysqlrouter/plugin
logging_folder=
runtime_folder=$dir
data_folder=$dir
max_total_connections=2000
$(printf '%s\n' "$@")
[routing]
bind_address=127.0.0.1
bind_port=$port
routing_strategy=first-available
max_connect_errors=4294967295
client_ssl_mode=PREFERRED
server_ssl_mode=PREFERRED
client_ssl_cert=$server_dir/tls/server.pem
client_ssl_key=$server_dir/tls/server.key
CONF
}

configure_router() {
    print_router_configuration
    echo "destinations=127.0.0.1:$server_port"
}

configure_sharing_router() {
    configure_router
    printf '%s\n' connection_sharing=1 '[connection_pool]' max_idle_server_connections=64
}

# Creates what `mysqlrouter --bootstrap` and MySQL Shell would; the latter is in no package.
configure_cluster_router() {
    local keyring=("$dir/keyring" --master-key-file="$dir/master.key") user password
    user=$(sed -n 's/^ASYNCPOOL_TEST_USER=//p' "$server_dir/env")
    password=$(sed -n 's/^ASYNCPOOL_TEST_PASSWORD=//p' "$server_dir/env")
    "$router_prefix/bin/mysqlrouter_keyring" init "${keyring[@]}" >&2
    "$router_prefix/bin/mysqlrouter_keyring" set "${keyring[@]}" "$user" password "$password" >&2
    run_sql <"$scripts/router-metadata.sql"
    run_sql -e "SELECT JSON_OBJECT('version', '1.0.0', 'metadata-cache', JSON_OBJECT(
        'group-replication-id', @@group_replication_group_name,
        'cluster-metadata-servers', JSON_ARRAY('mysql://127.0.0.1:$server_port')))" >"$dir/state.json"
    print_router_configuration "keyring_path=$dir/keyring" "master_key_path=$dir/master.key" "dynamic_state=$dir/state.json"
    printf '%s\n' 'destinations=metadata-cache://test/?role=PRIMARY' \
        '[metadata_cache:test]' cluster_type=gr metadata_cluster=test router_id=1 "user=$user" ttl=0.5
}

is_listening() {
    grep -q "0100007F:$(printf %04X "$port") 00000000:0000 0A" /proc/net/tcp
}

start_proxy() {
    local kind=$1 server_dir=$2 server_port router_prefix pid
    server_port=$(run_sql -e 'SELECT @@port' 2>/dev/null)
    if [[ $kind == *router ]]; then
        router_prefix=$("$scripts/debian-root.sh" sid mysql-server-core mysql-client-core mysql-router)/usr
    fi
    mkdir -p "$dir"
    # Below the ports of server.sh, as a stopped server must be able to bind its port again.
    while port=$((10000 + SRANDOM % 5000)) && is_listening; do :; done
    "configure_${kind//-/_}" >"$dir/proxy.conf"
    "${command[@]}" </dev/null >"$dir/proxy.log" 2>&1 &
    pid=$!
    echo "$pid" >"$dir/proxy.pid"
    for _ in {1..1200}; do
        if is_listening; then echo "$port" && return; fi
        kill -0 "$pid" 2>/dev/null || break
        sleep 0.05
    done
    stop_proxy
    echo "proxy.sh: $kind did not start: $(tail -n 20 "$dir/proxy.log")" >&2
    exit 1
}

# The command line is checked, as process ids are reused.
stop_proxy() {
    local pid
    if pid=$(cat "$dir/proxy.pid" 2>/dev/null) && grep -qszxF -- "$dir/proxy.conf" "/proc/$pid/cmdline"; then
        kill -KILL "$pid"
    fi
}

dir=$(realpath -m "${2:?usage: proxy.sh start|stop DIR [ARGUMENT...]}")
case $1 in
start) start_proxy "${@:3}" ;;
stop) stop_proxy ;;
*) echo "proxy.sh: unknown command '$1'" >&2 && exit 1 ;;
esac
