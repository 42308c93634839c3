#!/usr/bin/env bash
# Manages a temporary MariaDB or MySQL server on loopback, with all of its files in DIR. It reads no
# option file, so it does not conflict with a server that the machine already runs.
#
#   server.sh start DIR [--flavor FLAVOR] [--proxy PROXY] [--no-tls] [--port N] [-- MYSQLD_ARGUMENT...]
#   server.sh stop DIR       clean shutdown; keeps the data
#   server.sh kill DIR       SIGKILL, like a crash; keeps the data
#   server.sh restart DIR [MYSQLD_ARGUMENT...]    stop if running, then start as before, plus these
#   server.sh remove DIR     kill it and delete DIR
#   server.sh sql DIR [CLIENT_ARGUMENT...]    the server's own client, as root: sql DIR -e 'SELECT 1'
#   server.sh dump DIR [ARGUMENT...]          its mariadb-dump or mysqldump, as root
#
# Each command blocks: `start` until the server accepts queries, `kill` until it has exited.
# DIR must be new or empty, and short enough for a Unix socket path (use mktemp -d).
#
# FLAVOR is mariadb (the machine's own), mariadb-{10.5,10.11,11.8}, mysql (8.4) or
# mysql-{5.7,8.0,8.4,9.7}. All but the first are downloaded from Debian or conda-forge on first use.
# It defaults to $ASYNCPOOL_TEST_FLAVOR with $ASYNCPOOL_TEST_VERSION, then to mariadb.
# PROXY is none or a kind of proxy.sh. It defaults to $ASYNCPOOL_TEST_PROXY, and runs
# until `remove`. The URL and the port in DIR/env are then the proxy's.
#
# DIR/env contains NAME=value lines: ASYNCPOOL_TEST_URL and
# ASYNCPOOL_TEST_{HOST,PORT,SERVER_PORT,SOCKET,USER,PASSWORD,DATABASE,CA,FLAVOR,VERSION,PROXY,DIR}.
# There the flavor is mariadb or mysql, and the version is empty for the machine's own server.
# The account has every privilege. The certificate is valid for localhost and 127.0.0.1, not ::1.
# The server's log is DIR/error.log.
set -euo pipefail

readonly account=asyncpool database=asyncpool_test
script=$(realpath "${BASH_SOURCE[0]}")
root=$(dirname "$(dirname "$script")")

exit_with_error() {
    echo "server.sh: $*" >&2
    exit 1
}

# Sets `prefix`, `server`, `client` and `common_arguments`, which every invocation of the server takes.
find_programs() {
    local from_debian=$root/scripts/debian-root.sh from_conda=$root/scripts/conda-env.sh
    case $flavor-$version in
    mariadb-)
        server=$(PATH=$PATH:/usr/sbin command -v mariadbd) ||
            exit_with_error "MariaDB is not installed; run: make packages"
        prefix=$(dirname "$(dirname "$(realpath "$server")")")
        ;;
    mariadb-10.5) prefix=$("$from_debian" bullseye mariadb-server-10.5)/usr ;;
    mariadb-10.11) prefix=$("$from_debian" bookworm mariadb-server)/usr ;;
    mariadb-11.8) prefix=$("$from_debian" trixie mariadb-server)/usr ;;
    mysql-5.7) prefix=$("$from_conda" mysql=5.7) ;;
    mysql-8.[04]) prefix=$("$from_conda" "mysql-server=$version" "mysql-client=$version") ;;
    mysql-9.7) prefix=$("$from_debian" sid mysql-server-core mysql-client-core mysql-router)/usr ;;
    *) exit_with_error "unknown flavor '$flavor${version:+-$version}'; the header of $script lists them" ;;
    esac
    server=$(PATH=$prefix/sbin:$prefix/bin command -v "${flavor}d")
    client=$prefix/bin/$flavor
    if [[ $version && $("$server" --no-defaults --version) != *" Ver $version."* ]]; then
        exit_with_error "$server is not version $version: $("$server" --no-defaults --version)"
    fi
    common_arguments=(--no-defaults --basedir="$prefix")
    if [[ $flavor == mysql ]]; then common_arguments+=(--secure-file-priv=NULL --lc-messages-dir="$prefix/share/mysql"); fi
    if ((EUID == 0)); then common_arguments+=(--user=root); fi
}

make_certificates() (
    mkdir "$1" && cd "$1"
    local request=(openssl req -x509 -newkey rsa:2048 -nodes -days 3650)
    "${request[@]}" -subj "/CN=asyncpool test CA" -keyout ca.key -out ca.pem &&
        "${request[@]}" -subj /CN=localhost -keyout server.key -out server.pem \
            -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
            -addext subjectAltName=DNS:localhost,IP:127.0.0.1 &&
        rm ca.key || exit
    # Its TLS library reads only PKCS #1 keys.
    if [[ $version == 5.7 ]]; then openssl rsa -traditional -in server.key -out server.key; fi
)

initialise_data_directory() {
    local setup=$1/setup.sql
    # Other users of the machine can reach the port, so the password is random.
    openssl rand -hex 12 >"$1/password"
    cat >"$setup" <<SQL
FLUSH PRIVILEGES;
DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
CREATE DATABASE $database CHARACTER SET utf8mb4;
CREATE USER '$account'@'%' IDENTIFIED BY '$(<"$1/password")';
GRANT ALL ON *.* TO '$account'@'%' WITH GRANT OPTION;
SQL
    if [[ $flavor == mariadb ]]; then
        "$prefix/bin/mariadb-install-db" --no-defaults --datadir="$1/data" --skip-test-db --skip-name-resolve \
            --auth-root-authentication-method=normal "${common_arguments[@]:1}" &&
            "$server" "${common_arguments[@]}" --bootstrap --datadir="$1/data" <"$setup"
    else
        # Without auto.cnf each copy gets a server UUID of its own, which replication needs.
        "$server" "${common_arguments[@]}" --initialize-insecure --datadir="$1/data" --init-file="$setup" \
            --skip-log-bin --loose-auto-generate-certs=OFF && rm "$1/data/auto.cnf"
    fi
}

# Initialisation takes seconds, so it runs once per server version and its result is copied.
copy_template() {
    local template
    template=$root/target/servers/$flavor-$({ "$server" --no-defaults --version && cat "$script"; } | cksum | cut -d' ' -f1)
    mkdir -p "$root/target/servers"
    (
        flock 9
        [[ ! -e $template/ready ]] || exit 0
        echo "Preparing a data directory template for $flavor${version:+ $version} servers (once)" >&2
        rm -rf "$template" && mkdir -m 700 "$template" "$template/tmp"
        { make_certificates "$template/tls" && TMPDIR=$template/tmp initialise_data_directory "$template"; } \
            >"$template/log" 2>&1 || exit_with_error "initialisation failed: $(tail -n 20 "$template/log")"
        touch "$template/ready"
    ) 9>"$template.lock"
    cp -r --sparse=always "$template"/{data,tls,tmp} "$dir"
    password=$(<"$template/password")
}

# Prints the server's process id if it is running. The command line is checked, as ids are reused.
get_running_pid() {
    local pid
    pid=$(cat "$dir/pid" 2>/dev/null) && grep -qzxF -- "--datadir=$dir/data" "/proc/$pid/cmdline" 2>/dev/null &&
        echo "$pid"
}

signal_and_wait() {
    local pid
    pid=$(get_running_pid) || return 0
    kill "-$1" "$pid"
    for _ in {1..6000}; do
        # The port and the data files are free only when the last thread has ended.
        if ! grep -qs '^State:.[^ZX]' "/proc/$pid"/task/*/status; then return 0; fi
        sleep 0.02
    done
    exit_with_error "the server in $dir did not exit within 120 s of SIG$1"
}

run_client() {
    # From 11.4, MariaDB's client requires TLS, which a server with --no-tls lacks.
    local tls_arguments=()
    if [[ $flavor == mariadb ]]; then tls_arguments=(--skip-ssl); fi
    "$client" --no-defaults --protocol=socket --socket="$dir/socket" --user=root --batch "${tls_arguments[@]}" "$@"
}

# Fails if the server exits before it accepts queries.
launch_server() {
    local addresses=127.0.0.1
    # These versions bind one address only.
    if [[ $version != @(5.7|10.5) ]] && grep -qs '^0\{31\}1 ' /proc/net/if_inet6; then addresses+=,::1; fi
    local arguments=(--datadir="$dir/data" --tmpdir="$dir/tmp" --socket="$dir/socket"
        --pid-file="$dir/server.pid" --bind-address="$addresses" --port="$port"
        --skip-name-resolve --max-allowed-packet=64M)
    if [[ $flavor == mariadb ]]; then
        arguments+=(--plugin-load-add=auth_ed25519)
    else
        arguments+=(--loose-mysqlx=OFF --loose-mysql-native-password=ON --loose-auto-generate-certs=OFF)
    fi
    if [[ $tls == on ]]; then
        arguments+=(--ssl-ca="$dir/tls/ca.pem" --ssl-cert="$dir/tls/server.pem" --ssl-key="$dir/tls/server.key")
    elif [[ $flavor == mariadb || $version == 5.7 ]]; then
        arguments+=(--skip-ssl)
    else
        arguments+=(--tls-version=)
    fi

    # MySQL treats a killed server that has not been reaped yet as the socket's owner.
    rm -f "$dir/socket.lock"
    "$server" "${common_arguments[@]}" "${arguments[@]}" "${extra_arguments[@]}" </dev/null >>"$dir/error.log" 2>&1 &
    local pid=$!
    echo "$pid" >"$dir/pid"
    for _ in {1..2400}; do
        if run_client -e 'DO 1' 2>/dev/null; then return 0; fi
        kill -0 "$pid" 2>/dev/null || return 1
        sleep 0.05
    done
    kill -KILL "$pid"
    return 1
}

report_launch_failure() {
    exit_with_error "the server in $dir did not start:"$'\n'"$(tail -n 20 "$dir/error.log")"
}

# The port is below the ephemeral range, so that no outgoing connection uses it while the server is
# stopped.
launch_on_free_port() {
    for _ in {1..10}; do
        port=$((15000 + SRANDOM % 15000))
        : >"$dir/error.log"
        if launch_server; then return 0; fi
        grep -q 'Address already in use' "$dir/error.log" || return 1
    done
    return 1
}

start_server() {
    flavor=${ASYNCPOOL_TEST_FLAVOR:-mariadb} version=${ASYNCPOOL_TEST_VERSION:-} tls=on port='' extra_arguments=()
    local proxy=${ASYNCPOOL_TEST_PROXY:-none}
    while (($#)); do
        case $1 in
        --flavor) flavor=${2:?--flavor needs a value} version='' && shift ;;
        --proxy) proxy=${2:?--proxy needs a value} && shift ;;
        --port) port=${2:?--port needs a value} && shift ;;
        --no-tls) tls=off ;;
        --) extra_arguments=("${@:2}") && break ;;
        *) exit_with_error "unknown argument '$1'; the server's own arguments go after --" ;;
        esac
        shift
    done
    if [[ $flavor == *-* ]]; then version=${flavor#*-} flavor=${flavor%%-*}; fi
    if [[ $flavor == mysql ]]; then version=${version:-8.4}; fi
    find_programs
    mkdir -p "$dir"
    [[ -z $(ls -A "$dir") ]] || exit_with_error "$dir is not empty; to start its server again, use restart"
    chmod 700 "$dir"
    save_settings
    copy_template
    if [[ $port ]]; then launch_server || report_launch_failure; else launch_on_free_port || report_launch_failure; fi
    save_settings
    local client_port=$port
    if [[ $proxy != none ]]; then client_port=$("$root/scripts/proxy.sh" start "$dir" "$proxy" "$dir"); fi
    cat >"$dir/env" <<ENV
ASYNCPOOL_TEST_URL=mysql://$account:$password@127.0.0.1:$client_port/$database
ASYNCPOOL_TEST_HOST=127.0.0.1
ASYNCPOOL_TEST_PORT=$client_port
ASYNCPOOL_TEST_SERVER_PORT=$port
ASYNCPOOL_TEST_SOCKET=$dir/socket
ASYNCPOOL_TEST_USER=$account
ASYNCPOOL_TEST_PASSWORD=$password
ASYNCPOOL_TEST_DATABASE=$database
ASYNCPOOL_TEST_CA=$dir/tls/ca.pem
ASYNCPOOL_TEST_FLAVOR=$flavor
ASYNCPOOL_TEST_VERSION=$version
ASYNCPOOL_TEST_PROXY=$proxy
ASYNCPOOL_TEST_DIR=$dir
ENV
}

save_settings() {
    declare -p flavor version tls port extra_arguments server client common_arguments >"$dir/asyncpool-server"
}

(($# >= 2)) || exit_with_error "usage: server.sh start|stop|kill|restart|remove|sql DIR [ARGUMENT...]"
action=$1 dir=$(realpath -m "$2")
shift 2

if [[ $action == start ]]; then
    start_server "$@"
    exit
fi

[[ -f $dir/asyncpool-server ]] || exit_with_error "$dir does not contain a server started by this script"
# shellcheck source=/dev/null
source "$dir/asyncpool-server"
case $action in
stop) signal_and_wait TERM ;;
kill) signal_and_wait KILL ;;
restart) signal_and_wait TERM; extra_arguments+=("$@"); launch_server || report_launch_failure ;;
remove) "$root/scripts/proxy.sh" stop "$dir"; signal_and_wait KILL; rm -rf "$dir" ;;
sql) run_client "$@" ;;
dump) "${client/%mariadb/mariadb-}dump" --no-defaults --protocol=socket --socket="$dir/socket" --user=root "$@" ;;
*) exit_with_error "unknown command '$action'" ;;
esac
