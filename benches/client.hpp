// A blocking connection on libmariadb. The baseline pool is built on it, and the workloads use it
// to set up and inspect the tables independently of the measured pool.

#pragma once

#include <mysql.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend.h"

// Thrown for error 1213. Every other error terminates the program.
struct DeadlockError {};

enum class CellType : uint8_t { null, integer, real, text };

// A whole result set in client memory.
class Rows {
public:
    void read(bench_digest &digest) const;

private:
    friend class Client;
    friend class PreparedStatement;

    struct Cell {
        CellType type;
        uint32_t length;
        union {
            int64_t integer;
            float real;
            size_t offset;
        };
    };

    struct FreeResult {
        void operator()(MYSQL_RES *result) const { mysql_free_result(result); }
    };

    void read_text(bench_digest &digest) const;

    // Text rows stay as the library stored them. Binary rows are copied out of the statement.
    std::unique_ptr<MYSQL_RES, FreeResult> text_rows_;
    std::vector<Cell> cells_;
    std::string strings_;
    size_t binary_row_count_ = 0;
};

// Keeps its bindings between executions, so that only the returned rows need an allocation.
class PreparedStatement {
public:
    PreparedStatement(MYSQL *connection, std::string_view sql);
    PreparedStatement(const PreparedStatement &) = delete;
    ~PreparedStatement() { mysql_stmt_close(statement_); }

    Rows run(const asyncpool_value *params);

private:
    struct Column {
        CellType type = CellType::null;
        int64_t integer = 0;
        float real = 0;
        std::unique_ptr<char[]> text;
        unsigned long length = 0;
        my_bool is_null = false;
    };

    void bind_columns();
    void check_success(bool succeeded) const;

    MYSQL_STMT *statement_;
    std::vector<MYSQL_BIND> params_;
    std::vector<Column> columns_;
};

class Client {
public:
    explicit Client(const bench_server &server);
    Client(const Client &) = delete;
    ~Client();

    Rows run(const bench_call &call);
    Rows query(std::string_view sql);
    // Returns all cells, row by row.
    std::vector<int64_t> query_integers(std::string_view sql);
    int64_t query_integer(std::string_view sql) { return query_integers(sql).at(0); }

private:
    MYSQL *connection_;
    std::array<std::unique_ptr<PreparedStatement>, BENCH_TEXT_SQL> statements_;
};
