# Tests of the pool's guarantees against real servers, network faults and crashes (tests/server).
#
# make test-faults    all but the long tests; ONLY=text runs those whose name contains that text
# make test-tls       the protocol and connection loss tests again, with TLS
# make chaos          the long chaos run: 1,000 disconnects and 20 server kills, in four configurations,
#                     1,000 host kills, and a full disk (in a user namespace)
# make test-logins    the logins that need MariaDB 11.8, MySQL 5.7 or MySQL 8.4; part of test-servers
# make test-cluster   MariaDB with a replica, a Galera cluster, and Group Replication behind MySQL Router
# make test-servers   test-faults on each of SERVERS. An entry is a flavor of scripts/server.sh, optionally
#                     with +PROXY from scripts/proxy.sh; SUITES names other targets to run on each
#
# ASYNCPOOL_TEST_SEED=N sets the seed of the randomized tests.
# ASYNCPOOL_TEST_JOB_COUNT=N sets the number of jobs in each test of ONLY=with_generated_schemas.

PACKAGES += mariadb-plugin-rocksdb
TESTS += test-faults
EXTRA_TESTS += test-tls
LINTS += lint-faults
.PHONY: chaos test-cluster test-servers

SERVERS ?= mysql-9.7 mysql-8.4 mysql-8.0 mysql-5.7 mariadb-11.8 mariadb-10.11 mariadb-10.5 \
	mariadb-11.8+haproxy mysql-9.7+router
SUITES ?= test-faults
SERVER_RUNS := $(foreach server,$(SERVERS),$(addsuffix @$(server),$(SUITES)))

# These tests mostly wait, so more run at once than there are cores.
SERVER_TESTS := $(CARGO) test --features fault-injection --test server -- --test-threads=6

test-faults:
	$(WITH_SERVER) --mysqld --innodb-flush-log-at-trx-commit=2 --mysqld --sync-binlog=0 \
		tests/server/run.sh $(SERVER_TESTS) $(ONLY)

test-tls:
	@ASYNCPOOL_TEST_TLS=1 $(MAKE) test-faults ONLY="malformed_replies:: pipeline_modes:: connection_loss:: statements::"

chaos:
	@scripts/install-packages.sh $(SERVER_PACKAGES)
	$(WITH_SERVER) $(SERVER_TESTS) --ignored --show-output chaos::

test-cluster:
	@scripts/install-packages.sh $(SERVER_PACKAGES) galera-4 mariadb-backup socat
	ASYNCPOOL_TEST_FLAVOR=mariadb $(SERVER_TESTS) --ignored --show-output cluster::

.PHONY: test-logins
test-logins:
	$(SERVER_TESTS) --ignored login_versions::

test-servers:
	@scripts/install-packages.sh $(SERVER_PACKAGES) mariadb-plugin-rocksdb $(if $(findstring haproxy,$(SERVERS)),haproxy)
	@scripts/run-targets.sh $(MAKE) $(SERVER_RUNS) test-logins

# SUITE@FLAVOR[+PROXY] runs one suite on one entry.
$(SERVER_RUNS): entry = $(subst +, ,$(word 2,$(subst @, ,$@)))
$(SERVER_RUNS):
	@ASYNCPOOL_TEST_PROXY=$(or $(word 2,$(entry)),none) $(MAKE) $(firstword $(subst @, ,$@)) FLAVOR=$(firstword $(entry))

lint-faults:
	$(CARGO) clippy --features fault-injection --test server -- -D warnings
