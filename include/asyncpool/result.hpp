// Results and their rows.

#ifndef ASYNCPOOL_RESULT_HPP
#define ASYNCPOOL_RESULT_HPP

#include "job.hpp"

#include <iterator>
#include <tuple>
#include <utility>

namespace apool {

using Column = asyncpool_column;

class Result;

namespace detail {

/// An argument that is a column's index or its name.
class ColumnRef {
public:
    template <class Index,
              std::enable_if_t<std::is_integral_v<Index> || std::is_enum_v<Index>, int> = 0>
    ColumnRef(Index index) noexcept : index_(static_cast<std::size_t>(index)) {}
    ColumnRef(const char *name) noexcept : name_(name) {}
    ColumnRef(const std::string &name) : name_(CString(name)) {}

    std::size_t index_in(const asyncpool_result *result) const {
        if (!name_)
            return index_;
        std::size_t index = 0;
        check(result_column_index(result, name_, &index));
        return index;
    }

private:
    const char *name_ = nullptr;
    std::size_t index_ = SIZE_MAX;
};

/// Reads a row as a Row if `Ts` is empty, as a value or a struct for one type, and as a tuple for
/// several.
template <class... Ts> struct RowReader;
template <class ResultStorage, class... Ts> class Rows;
template <class... Ts> class RowIterator;
struct RowsEnd {};
struct BorrowedTag {};

} // namespace detail

/// The current row of a result. It must not outlive the result, and its getters throw once the
/// cursor has moved.
class Row {
public:
    /// A cell, by index or by name. Throws if it does not fit in T, or is NULL and T is not a
    /// std::optional. A std::string_view, Blob or Decimal is valid for the result's lifetime.
    template <class T> T get(detail::ColumnRef column) const {
        asyncpool_result *result = raw();
        return detail::get_cell<T>(result, column.index_in(result));
    }

    bool is_null(detail::ColumnRef column) const {
        const std::size_t index = column.index_in(raw());
        if (index >= size())
            throw Error(ASYNCPOOL_ERR_ARGUMENT, "column index " + std::to_string(index) +
                                                    " is out of range: column_count is " +
                                                    std::to_string(size()));
        return result_is_null(raw(), index);
    }

    /// The first cells as a tuple: `auto [id, name] = row.as<int, std::string>();`
    template <class... Ts> std::tuple<Ts...> as() const {
        return get_cells<Ts...>(std::index_sequence_for<Ts...>{});
    }

    std::size_t size() const { return result_column_count(raw()); }

private:
    friend class Result;
    Row(const Result &result, std::uint64_t cursor_version) noexcept
        : result_(&result), cursor_version_(cursor_version) {}
    asyncpool_result *raw() const;

    template <class... Ts, std::size_t... Index>
    std::tuple<Ts...> get_cells(std::index_sequence<Index...>) const {
        return std::tuple<Ts...>{get<Ts>(Index)...};
    }

    const Result *result_;
    std::uint64_t cursor_version_;
};

namespace detail {

template <class... Ts> struct RowReader {
    static std::tuple<Ts...> read(Row row) { return row.as<Ts...>(); }
};
template <class T> struct RowReader<T> {
    static T read(Row row) {
        if constexpr (is_record<T>)
            return read_fields(row, std::make_index_sequence<std::tuple_size_v<FieldTypes<T>>>{});
        else
            return row.get<T>(0);
    }

    template <std::size_t... Index> static T read_fields(Row row, std::index_sequence<Index...>) {
        if (row.size() != sizeof...(Index))
            throw Error(ASYNCPOOL_ERR_ARGUMENT,
                        "the struct has " + std::to_string(sizeof...(Index)) +
                            " fields, but column_count is " + std::to_string(row.size()));
        return T{row.get<std::tuple_element_t<Index, FieldTypes<T>>>(Index)...};
    }
};
template <> struct RowReader<> {
    static Row read(Row row) { return row; }
};

template <class... Ts> using RowType = decltype(RowReader<Ts...>::read(std::declval<Row>()));

} // namespace detail

/// The outcome of a job, with a cursor over its statements, result sets and rows.
///
/// Reading rows, counts or ids from a failed result throws its error, so that a failure cannot be
/// mistaken for an empty result.
class Result {
public:
    /// Takes ownership of a C handle.
    explicit Result(asyncpool_result *result = nullptr) noexcept : handle_(result) {}
    Result(asyncpool_result *result, detail::BorrowedTag) noexcept
        : handle_(result), is_borrowed_(true) {}

    /// Moving from a callback's result extends its lifetime beyond the callback.
    Result(Result &&other) noexcept { *this = std::move(other); }

    Result &operator=(Result &&other) noexcept {
        if (this != &other) {
            free();
            cursor_ = other.cursor_;
            handle_ = other.release();
        }
        return *this;
    }

    ~Result() { free(); }

    // The status: initially of the whole job, and of one statement after seek().

    bool ok() const noexcept { return status() == ASYNCPOOL_OK; }
    asyncpool_status status() const noexcept { return result_status(handle_); }
    std::uint32_t mysql_errno() const noexcept { return result_errno(handle_); }
    const char *error() const noexcept { return result_error(handle_); }
    const char *sqlstate() const noexcept { return result_sqlstate(handle_); }

    /// Throws the error, if there is one.
    void check() const {
        if (!ok())
            throw Error(status(), handle_ ? error() : "the Result is empty", mysql_errno());
    }

    std::uint64_t affected_rows() const { return result_affected_rows(get_checked_handle()); }
    std::uint64_t insert_id() const { return result_insert_id(get_checked_handle()); }
    std::uint32_t warning_count() const noexcept { return result_warning_count(handle_); }

    // Statements and result sets.

    std::size_t statement_count() const noexcept { return result_statement_count(handle_); }

    /// The first statement that failed. Empty if a transaction failed as a whole.
    std::optional<std::size_t> failed_statement() const noexcept {
        const std::int64_t index = result_failed_statement(handle_);
        if (index < 0)
            return std::nullopt;
        return static_cast<std::size_t>(index);
    }

    /// Moves to a statement, before its first row.
    Result &seek(std::size_t statement) & {
        detail::check(result_seek_statement(handle_, statement));
        cursor_ = {statement, 0, false};
        ++cursor_version_;
        return *this;
    }
    Result seek(std::size_t statement) && { return std::move(seek(statement)); }

    std::size_t set_count() const noexcept { return result_set_count(handle_); }

    /// Moves to the statement's next result set, or returns false.
    bool next_set() noexcept {
        if (!result_next_set(handle_))
            return false;
        cursor_ = {cursor_.statement, cursor_.set + 1, false};
        ++cursor_version_;
        return true;
    }

    // The current result set.

    std::size_t row_count() const { return result_row_count(get_checked_handle()); }
    bool empty() const { return row_count() == 0; }
    std::size_t column_count() const noexcept { return result_column_count(handle_); }
    std::uint64_t columns_id() const noexcept { return result_columns_id(handle_); }
    std::size_t column_index(detail::ColumnRef name) const { return name.index_in(handle_); }

    Column column(detail::ColumnRef column_ref) const {
        Column description{};
        detail::check(result_column(handle_, column_index(column_ref), &description));
        return description;
    }

    /// `for (Row row : result)`. Each loop starts at the first row.
    detail::RowIterator<> begin();
    detail::RowsEnd end() const noexcept { return {}; }

    /// `for (auto [id, name] : result.rows<int, std::string_view>())`
    template <class... Ts> detail::Rows<Result *, Ts...> rows() & { return {this}; }
    template <class... Ts> detail::Rows<Result, Ts...> rows() && { return {std::move(*this)}; }

    /// The first row if there is one: as a Row, as one value, as a struct or as a tuple.
    template <class... Ts> std::optional<detail::RowType<Ts...>> first() & {
        rewind();
        if (!next_row())
            return std::nullopt;
        return detail::RowReader<Ts...>::read(row());
    }
    template <class... Ts> auto first() && {
        return require_owning_types<Ts...>().template first<Ts...>();
    }

    /// The only row, in the forms of first(). Throws ASYNCPOOL_ERR_RANGE if there are more or none.
    template <class... Ts> detail::RowType<Ts...> one() & {
        if (const std::size_t count = row_count(); count != 1)
            throw Error(ASYNCPOOL_ERR_RANGE, "expected one row, got " + std::to_string(count));
        return *first<Ts...>();
    }
    template <class... Ts> auto one() && {
        return require_owning_types<Ts...>().template one<Ts...>();
    }

    /// The low-level cursor, which also reads the rows that a CALL sent before it failed.
    bool next_row() noexcept {
        cursor_.started = true;
        ++cursor_version_;
        return result_next_row(handle_);
    }
    Row row() &noexcept { return Row(*this, cursor_version_); }

    /// Reads as many rows as fit in `cells`, and returns the row count; see result_fetch().
    std::size_t fetch(Value *cells, std::size_t capacity) {
        if (capacity < column_count())
            throw Error(ASYNCPOOL_ERR_ARGUMENT, "fetch() capacity " + std::to_string(capacity) +
                                                    " is less than column_count " +
                                                    std::to_string(column_count()));
        cursor_.started = true;
        ++cursor_version_;
        return result_fetch(get_checked_handle(), cells, capacity);
    }

    /// An independent cursor at the start of the same result. No rows are copied.
    Result clone() const { return Result(result_clone(handle_)); }

    /// A copy of the whole job if it failed, to store or to submit again; see result_job().
    std::optional<Job> failed_job() const {
        asyncpool_job *job = result_job(handle_);
        if (!job)
            return std::nullopt;
        return Job(job);
    }

    asyncpool_result *raw() const noexcept { return handle_; }

    /// Releases ownership of the handle; the caller frees it with result_free().
    asyncpool_result *release() noexcept {
        ++cursor_version_;
        asyncpool_result *result = std::exchange(handle_, nullptr);
        return std::exchange(is_borrowed_, false) ? result_keep(result) : result;
    }

private:
    friend class Row;
    template <class...> friend class detail::RowIterator;

    struct Cursor {
        std::size_t statement = 0;
        std::size_t set = 0;
        bool started = false;
    };

    asyncpool_result *get_checked_handle() const {
        check();
        return handle_;
    }

    /// Moves before the first row of the current set.
    void rewind() {
        check();
        if (!cursor_.started)
            return;
        const std::size_t set = cursor_.set;
        seek(cursor_.statement);
        for (std::size_t skipped = 0; skipped < set; ++skipped)
            next_set();
    }

    template <class... Ts> Result &require_owning_types() noexcept {
        static_assert(
            sizeof...(Ts) > 0 && !(detail::is_view<Ts> || ...),
            "a Row or a view would outlive this temporary Result; store the Result in a variable");
        return *this;
    }

    void free() noexcept {
        ++cursor_version_;
        if (handle_ && !is_borrowed_)
            result_free(handle_);
        is_borrowed_ = false;
    }

    asyncpool_result *handle_ = nullptr;
    bool is_borrowed_ = false;
    Cursor cursor_;
    /// Incremented on each cursor move, so that a Row can detect that it is stale.
    std::uint64_t cursor_version_ = 0;
};

namespace detail {

[[noreturn]] inline void throw_stale_row() {
    throw Error(ASYNCPOOL_ERR_MISUSE, "stale Row: the result's cursor has moved; copy the values "
                                      "first, or use Result::clone() for a second cursor");
}

template <class... Ts> class RowIterator {
public:
    using iterator_category = std::input_iterator_tag;
    using value_type = RowType<Ts...>;
    using reference = value_type;
    using pointer = void;
    using difference_type = std::ptrdiff_t;

    explicit RowIterator(Result &result) : row_(result.row()), result_(&result) {
        result.rewind();
        advance();
    }

    RowType<Ts...> operator*() const { return RowReader<Ts...>::read(row_); }
    bool operator==(RowsEnd) const noexcept { return !has_row_; }
    bool operator!=(RowsEnd) const noexcept { return has_row_; }
    void operator++(int) { ++*this; }

    RowIterator &operator++() {
        // A nested loop over the same result would make this loop skip rows.
        if (result_->cursor_version_ != cursor_version_)
            throw_stale_row();
        advance();
        return *this;
    }

private:
    void advance() noexcept {
        has_row_ = result_->next_row();
        row_ = result_->row();
        cursor_version_ = result_->cursor_version_;
    }

    Row row_;
    Result *result_;
    std::uint64_t cursor_version_ = 0;
    bool has_row_ = false;
};

/// A range over a result, which it owns if that was a temporary.
template <class ResultStorage, class... Ts> class Rows {
public:
    ResultStorage result;

    RowIterator<Ts...> begin() {
        if constexpr (std::is_pointer_v<ResultStorage>)
            return RowIterator<Ts...>(*result);
        else
            return RowIterator<Ts...>(result);
    }
    RowsEnd end() const noexcept { return {}; }
};

} // namespace detail

inline detail::RowIterator<> Result::begin() { return detail::RowIterator<>(*this); }

inline asyncpool_result *Row::raw() const {
    if (result_->cursor_version_ != cursor_version_)
        detail::throw_stale_row();
    return result_->handle_;
}

} // namespace apool

#endif
