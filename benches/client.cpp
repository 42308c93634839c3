#include "client.hpp"

#include <mysqld_error.h>

#include <charconv>

namespace {

CellType get_cell_type(const MYSQL_FIELD &field) {
    if (field.type == MYSQL_TYPE_FLOAT || field.type == MYSQL_TYPE_DOUBLE) {
        return CellType::real;
    }
    return IS_NUM(field.type) ? CellType::integer : CellType::text;
}

template <typename Number> Number parse_number(const char *text, size_t length) {
    Number number{};
    if (std::from_chars(text, text + length, number).ec != std::errc()) {
        bench_fail("not a number", text);
    }
    return number;
}

} // namespace

void Rows::read(bench_digest &digest) const {
    if (text_rows_) {
        return read_text(digest);
    }
    for (const Cell &cell : cells_) {
        switch (cell.type) {
        case CellType::null: digest_null(&digest); break;
        case CellType::integer: digest_integer(&digest, cell.integer); break;
        case CellType::real: digest_real(&digest, cell.real); break;
        case CellType::text: digest_text(&digest, &strings_[cell.offset], cell.length); break;
        }
    }
    digest.rows += binary_row_count_;
}

void Rows::read_text(bench_digest &digest) const {
    MYSQL_RES *result = text_rows_.get();
    std::vector<CellType> types(mysql_num_fields(result));
    for (unsigned i = 0; i < types.size(); i++) {
        types[i] = get_cell_type(*mysql_fetch_field_direct(result, i));
    }
    while (MYSQL_ROW row = mysql_fetch_row(result)) {
        const unsigned long *lengths = mysql_fetch_lengths(result);
        for (size_t i = 0; i < types.size(); i++) {
            switch (row[i] ? types[i] : CellType::null) {
            case CellType::null: digest_null(&digest); break;
            case CellType::integer:
                digest_integer(&digest, parse_number<int64_t>(row[i], lengths[i]));
                break;
            case CellType::real:
                digest_real(&digest, parse_number<float>(row[i], lengths[i]));
                break;
            case CellType::text: digest_text(&digest, row[i], lengths[i]); break;
            }
        }
        digest.rows++;
    }
}

PreparedStatement::PreparedStatement(MYSQL *connection, std::string_view sql)
    : statement_(mysql_stmt_init(connection)) {
    check_success(mysql_stmt_prepare(statement_, sql.data(), sql.size()) == 0);
    params_.resize(mysql_stmt_param_count(statement_));
    columns_.resize(mysql_stmt_field_count(statement_));
    if (!columns_.empty()) {
        bind_columns();
    }
}

void PreparedStatement::bind_columns() {
    std::unique_ptr<MYSQL_RES, Rows::FreeResult> metadata(mysql_stmt_result_metadata(statement_));
    std::vector<MYSQL_BIND> bindings(columns_.size());
    for (unsigned i = 0; i < columns_.size(); i++) {
        const MYSQL_FIELD &field = *mysql_fetch_field_direct(metadata.get(), i);
        Column &column = columns_[i];
        MYSQL_BIND &binding = bindings[i];
        column.type = get_cell_type(field);
        binding.is_null = &column.is_null;
        binding.length = &column.length;
        if (column.type == CellType::integer) {
            binding.buffer_type = MYSQL_TYPE_LONGLONG;
            binding.buffer = &column.integer;
        } else if (column.type == CellType::real) {
            binding.buffer_type = MYSQL_TYPE_FLOAT;
            binding.buffer = &column.real;
        } else {
            column.text = std::make_unique_for_overwrite<char[]>(field.length + 1);
            binding.buffer_type = MYSQL_TYPE_STRING;
            binding.buffer = column.text.get();
            binding.buffer_length = field.length + 1;
        }
    }
    check_success(mysql_stmt_bind_result(statement_, bindings.data()) == 0);
}

Rows PreparedStatement::run(const asyncpool_value *params) {
    for (size_t i = 0; i < params_.size(); i++) {
        // The library only reads parameters, though its pointers are not const.
        auto &value = const_cast<asyncpool_value &>(params[i]);
        MYSQL_BIND &binding = params_[i];
        if (value.kind == ASYNCPOOL_TYPE_INT) {
            binding.buffer_type = MYSQL_TYPE_LONGLONG;
            binding.buffer = &value.integer;
        } else if (value.kind == ASYNCPOOL_TYPE_DOUBLE) {
            binding.buffer_type = MYSQL_TYPE_DOUBLE;
            binding.buffer = &value.real;
        } else {
            binding.buffer_type = MYSQL_TYPE_STRING;
            binding.buffer = const_cast<char *>(value.data);
            binding.buffer_length = value.length;
        }
    }
    check_success(mysql_stmt_bind_param(statement_, params_.data()) == 0);
    check_success(mysql_stmt_execute(statement_) == 0);

    Rows rows;
    if (columns_.empty()) {
        return rows;
    }
    check_success(mysql_stmt_store_result(statement_) == 0);
    rows.binary_row_count_ = mysql_stmt_num_rows(statement_);
    rows.cells_.reserve(rows.binary_row_count_ * columns_.size());
    for (size_t row = 0; row < rows.binary_row_count_; row++) {
        check_success(mysql_stmt_fetch(statement_) == 0);
        for (const Column &column : columns_) {
            Rows::Cell &cell = rows.cells_.emplace_back();
            cell.type = column.is_null ? CellType::null : column.type;
            if (cell.type == CellType::integer) {
                cell.integer = column.integer;
            } else if (cell.type == CellType::real) {
                cell.real = column.real;
            } else if (cell.type == CellType::text) {
                cell.offset = rows.strings_.size();
                cell.length = static_cast<uint32_t>(column.length);
                rows.strings_.append(column.text.get(), column.length);
            }
        }
    }
    mysql_stmt_free_result(statement_);
    return rows;
}

void PreparedStatement::check_success(bool succeeded) const {
    if (!succeeded) {
        if (mysql_stmt_errno(statement_) == ER_LOCK_DEADLOCK) {
            throw DeadlockError();
        }
        bench_fail("a prepared statement failed", mysql_stmt_error(statement_));
    }
}

Client::Client(const bench_server &server) : connection_(mysql_init(nullptr)) {
    const my_bool tls = server.tls, verify = false;
    const unsigned protocol = MYSQL_PROTOCOL_TCP;
    mysql_options(connection_, MYSQL_OPT_PROTOCOL, &protocol);
    mysql_options(connection_, MYSQL_OPT_SSL_ENFORCE, &tls);
    mysql_options(connection_, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verify);
    mysql_options(connection_, MYSQL_SET_CHARSET_NAME, "utf8mb4");
    if (!mysql_real_connect(connection_, server.host, server.user, server.password, server.database,
                            server.port, nullptr, 0)) {
        bench_fail("cannot connect", mysql_error(connection_));
    }
}

Client::~Client() {
    statements_ = {};
    mysql_close(connection_);
}

Rows Client::run(const bench_call &call) {
    if (call.statement == BENCH_TEXT_SQL) {
        return query(call.sql);
    }
    auto &statement = statements_[call.statement];
    if (!statement) {
        statement = std::make_unique<PreparedStatement>(connection_, call.sql);
    }
    return statement->run(call.params);
}

Rows Client::query(std::string_view sql) {
    Rows rows;
    if (mysql_real_query(connection_, sql.data(), sql.size()) == 0) {
        rows.text_rows_.reset(mysql_store_result(connection_));
    }
    if (mysql_errno(connection_) != 0) {
        bench_fail(std::string(sql).c_str(), mysql_error(connection_));
    }
    return rows;
}

std::vector<int64_t> Client::query_integers(std::string_view sql) {
    const Rows rows = query(sql);
    std::vector<int64_t> values;
    while (MYSQL_ROW row = mysql_fetch_row(rows.text_rows_.get())) {
        for (unsigned i = 0; i < mysql_num_fields(rows.text_rows_.get()); i++) {
            values.push_back(parse_number<int64_t>(row[i], strlen(row[i])));
        }
    }
    return values;
}
